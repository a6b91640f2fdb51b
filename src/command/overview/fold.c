#include "command/overview/fold.h"

#include "format/text.h"
#include "tensor/payload.h"

#include <string.h>

enum { MAX_DIGITS = 9, MAX_NUMBERS = 16 };

/* A name, of which the part before `rest` has been dealt with. */
typedef struct {
    const TmTensor *tensor;
    const char *rest;
} Member;

typedef struct {
    const char *digits;
    size_t length;
    uint64_t value;
} Number;

/* The numbers that one pattern follows. */
typedef struct {
    TmGroup after;
    GArray *numbers;
} Branch;

const char *tm_next_number(const char *text, size_t *length)
{
    for (*length = 0;; text += *length) {
        text += strcspn(text, G_CSET_DIGITS);
        *length = strspn(text, G_CSET_DIGITS);
        if (*length <= MAX_DIGITS)
            return text;
    }
}

static void group_clear(gpointer group)
{
    g_free(((TmGroup *)group)->pattern);
}

static GArray *groups_new(void)
{
    GArray *groups = g_array_new(FALSE, FALSE, sizeof(TmGroup));
    g_array_set_clear_func(groups, group_clear);
    return groups;
}

static void branch_free(gpointer data)
{
    Branch *branch = data;
    g_free(branch->after.pattern);
    g_array_unref(branch->numbers);
    g_free(branch);
}

static bool is_padded(const Number *number)
{
    return number->length > 1 && number->digits[0] == '0';
}

/* How many from the first go up in equal steps, and are spelled alike. */
static guint run_at(const Number *numbers, guint count)
{
    guint run = 1;
    while (run < count && numbers[run].value > numbers[run - 1].value &&
           numbers[run].value - numbers[run - 1].value == numbers[1].value - numbers[0].value &&
           (is_padded(numbers) ? numbers[run].length == numbers->length : !is_padded(&numbers[run])))
        run++;
    return run < 3 || (run == 3 && numbers[1].value - numbers[0].value > 1) ? 1 : run;
}

static void append_numbers(GString *out, const Number *numbers, guint count)
{
    bool list = run_at(numbers, count) < count;
    g_string_append(out, list ? "{" : "");
    for (guint at = 0, run = 0; at < count; at += run) {
        const Number *first = &numbers[at];
        run = run_at(first, count - at);
        g_string_append_printf(out, "%s%s%.*s", at ? "," : "", run > 1 ? "{" : "", (int)first->length,
                               first->digits);
        if (run == 1)
            continue;
        g_string_append_printf(out, "..%.*s", (int)first[run - 1].length, first[run - 1].digits);
        if (first[1].value - first->value > 1)
            g_string_append_printf(out, "..%" G_GUINT64_FORMAT, first[1].value - first->value);
        g_string_append_c(out, '}');
    }
    g_string_append(out, list ? "}" : "");
}

static void fold_members(Member *members, guint count, int depth, GArray *groups);

/* Takes the members that have the first one's next number, and returns how many. */
static guint branch_out(Member *members, guint count, int depth, GPtrArray *branches, GHashTable *by_pattern)
{
    Number number = {0};
    number.digits = tm_next_number(members->rest, &number.length);
    number.value = g_ascii_strtoull(number.digits, NULL, 10);
    size_t end = (size_t)(number.digits - members->rest) + number.length;
    const char *start = members->rest;
    guint same = 0;
    for (; same < count && strncmp(members[same].rest, start, end) == 0 &&
           !g_ascii_isdigit(members[same].rest[end]);
         same++)
        members[same].rest += end;
    g_autoptr(GArray) below = groups_new();
    fold_members(members, same, depth + 1, below);
    for (guint i = 0; i < below->len; i++) {
        const TmGroup *group = &g_array_index(below, TmGroup, i);
        Branch *branch = g_hash_table_lookup(by_pattern, group->pattern);
        if (!branch) {
            branch = g_new(Branch, 1);
            *branch = (Branch){{g_strdup(group->pattern), group->sample, 0},
                               g_array_new(FALSE, FALSE, sizeof(Number))};
            g_ptr_array_add(branches, branch);
            g_hash_table_insert(by_pattern, branch->after.pattern, branch);
        }
        branch->after.tensors += group->tensors;
        g_array_append_val(branch->numbers, number);
    }
    return same;
}

/* Numbers are folded only where the same follows each, so a pattern never promises a name that is not there.
 */
static void fold_members(Member *members, guint count, int depth, GArray *groups)
{
    const char *start = members->rest;
    size_t length = 0;
    const char *digits = tm_next_number(start, &length);
    if (count == 1 || depth == MAX_NUMBERS) {
        for (guint i = 0; i < count; i++)
            g_array_append_vals(groups, &(TmGroup){g_strdup(members[i].rest), members[i].tensor, 1}, 1);
        return;
    }
    g_autoptr(GPtrArray) branches = g_ptr_array_new_with_free_func(branch_free);
    g_autoptr(GHashTable) by_pattern = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint at = 0; at < count;)
        at += branch_out(members + at, count - at, depth, branches, by_pattern);
    for (guint i = 0; i < branches->len; i++) {
        const Branch *branch = branches->pdata[i];
        GString *pattern = g_string_new_len(start, digits - start);
        append_numbers(pattern, (const Number *)branch->numbers->data, branch->numbers->len);
        g_string_append(pattern, branch->after.pattern);
        g_array_append_vals(
            groups, &(TmGroup){g_string_free(pattern, FALSE), branch->after.sample, branch->after.tensors},
            1);
    }
}

/* Equal for tensors that may be folded together. */
static char *kind_of(const TmTensor *tensor, size_t prefix)
{
    GString *kind = g_string_new(tm_payload_undecoded(tensor).dtype->name);
    g_string_append_printf(kind, " %d %zu ", tensor->codes, prefix);
    tm_append_dims(kind, tensor->shape, tensor->rank, ",");
    g_string_append_len(g_string_append_c(kind, ' '), tensor->name, (gssize)prefix);
    size_t length = 0;
    for (const char *rest = tensor->name + prefix; *rest; rest += length) {
        const char *digits = tm_next_number(rest, &length);
        g_string_append(g_string_append_len(kind, rest, digits - rest), length ? "0" : "");
        rest = digits;
    }
    return g_string_free(kind, FALSE);
}

static int by_sample(gconstpointer a, gconstpointer b)
{
    return tm_compare_natural(((const TmGroup *)a)->sample->name, ((const TmGroup *)b)->sample->name);
}

GArray *tm_fold(const TmCheckpoint *checkpoint, const GPtrArray *tensors)
{
    g_autoptr(GHashTable) kinds =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        size_t prefix =
            strlen(tm_checkpoint_component(checkpoint, (size_t)tm_checkpoint_place(checkpoint, tensor->name))
                       ->prefix);
        g_autofree char *kind = kind_of(tensor, prefix);
        GArray *members = g_hash_table_lookup(kinds, kind);
        if (!members)
            g_hash_table_insert(kinds, g_steal_pointer(&kind),
                                members = g_array_new(FALSE, FALSE, sizeof(Member)));
        g_array_append_vals(members, &(Member){tensor, tensor->name}, 1);
    }
    GArray *groups = groups_new();
    GHashTableIter each;
    gpointer members = NULL;
    for (g_hash_table_iter_init(&each, kinds); g_hash_table_iter_next(&each, NULL, &members);)
        fold_members((Member *)((GArray *)members)->data, ((GArray *)members)->len, 0, groups);
    g_array_sort(groups, by_sample);
    return groups;
}
