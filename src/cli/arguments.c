#include "cli/arguments.h"

#include <getopt.h>
#include <string.h>

typedef struct {
    const TmOption *option;
    const char *value;
} Given;

/* Options may stand before the command's name, so they are collected first and applied later. */
static bool collect(int argc, char **argv, GArray *given, GPtrArray *words, GError **error)
{
    enum { WORD = 1, FIRST_LONG = 256 };
    g_autofree struct option *longs = g_new0(struct option, tm_option_count + 1);
    g_autoptr(GString) letters = g_string_new("-:");
    for (size_t i = 0; i < tm_option_count; i++) {
        longs[i] =
            (struct option){tm_options[i].name, tm_options[i].argument != NULL, NULL, FIRST_LONG + (int)i};
        if (tm_options[i].letter)
            g_string_append(g_string_append_c(letters, tm_options[i].letter),
                            tm_options[i].argument ? ":" : "");
    }
    for (int found; (found = getopt_long(argc, argv, letters->str, longs, NULL)) != -1;) {
        if (found == ':')
            return tm_fail(error, EINVAL, "%s needs a value", argv[optind - 1]);
        if (found == '?' && optopt > 0 && optopt < FIRST_LONG)
            return tm_fail(error, EINVAL, "unknown option '-%c'", optopt);
        if (found == '?')
            return tm_fail(error, EINVAL, "unknown option '%s'", argv[optind - 1]);
        if (found == WORD)
            g_ptr_array_add(words, g_strdup(optarg));
        for (size_t i = 0; i < tm_option_count; i++)
            if (found == tm_options[i].letter || found == longs[i].val)
                g_array_append_vals(given, &(Given){&tm_options[i], tm_options[i].argument ? optarg : NULL},
                                    1);
    }
    for (int i = optind; i < argc; i++)
        g_ptr_array_add(words, g_strdup(argv[i]));
    return true;
}

/* Takes the command's name off the words. Those of mount(8) count unless a file has that name. */
static TmCommand take_command(GPtrArray *words)
{
    const char *first = words->len > 0 ? words->pdata[0] : "";
    bool alias = words->len > 1 && (strcmp(first, "mount") == 0 || strcmp(first, "umount") == 0) &&
                 !g_file_test(first, G_FILE_TEST_EXISTS);
    TmCommand found = alias && *first == 'u' ? TM_UNMOUNT : TM_MOUNT;
    for (TmCommand command = TM_COMMIT; command < TM_COMMAND_COUNT; command++)
        if (strcmp(first, tm_commands[command].name) == 0)
            found = command;
    if (alias || found != TM_MOUNT)
        g_ptr_array_remove_index(words, 0);
    return found;
}

bool tm_options_parse(TmOptions *options, int argc, char **argv, GError **error)
{
    *options = (TmOptions){.fuse_options = g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(GArray) given = g_array_new(FALSE, FALSE, sizeof(Given));
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    if (!collect(argc, argv, given, words, error))
        return false;
    options->command = take_command(words);
    options->count = (int)words->len;
    g_ptr_array_add(words, NULL);
    options->arguments = (char **)g_ptr_array_steal(words, NULL);

    for (guint i = 0; i < given->len; i++)
        if (!tm_options_apply(options, g_array_index(given, Given, i).option,
                              g_array_index(given, Given, i).value, error))
            return false;
    options->foreground |= options->debug;
    return options->help || options->version || tm_options_check(options, error);
}

char *tm_options_help(TmCommand command)
{
    GString *help = g_string_new("Usage:\n");
    for (TmCommand each = TM_MOUNT; each < TM_COMMAND_COUNT; each++) {
        g_autofree char *usage = g_strjoin(" ", tm_commands[each].name, tm_commands[each].usage, NULL);
        if (command == TM_MOUNT || command == each)
            g_string_append_printf(help, "  tensormount %-28s %s\n", g_strchug(usage),
                                   tm_commands[each].help);
    }
    const char *heading = NULL;
    for (const TmOption *option = tm_options; option < tm_options + tm_option_count; option++) {
        heading = option->heading ? option->heading : heading;
        if (command != TM_MOUNT && !(option->commands & 1U << command))
            continue;
        if (heading)
            g_string_append_printf(help, "\n%s:\n", g_steal_pointer(&heading));
        const char letter[] = {option->letter ? '-' : '\0', option->letter, ',', '\0'};
        g_autofree char *name = g_strjoin(" ", option->name, option->argument, NULL);
        g_string_append_printf(help, "  %3s --%-20s %s\n", letter, name, option->help);
    }
    g_string_append(help,
                    "\nA SOURCE is a SafeTensors, PyTorch, GGUF or .npz file, or the folder of a model\n"
                    "or a training checkpoint. It may be hf://NS/NAME[@REVISION][/PATH], or a URL.\n"
                    "Exit status: 0 done, 1 failed, 2 wrong usage, 3 published but not whole.\n");
    return g_string_free(help, FALSE);
}
