#include "format/torch/pickle.h"

#include "format/cursor.h"

enum {
    MILLION = 1000000,
    MAX_STEPS = 6 * MILLION,
    MAX_OBJECTS = 4 * MILLION,
    MAX_GLOBAL = 1024,
    MAX_DIGITS = 80,
    LAST_PROTOCOL = 5
};

typedef struct {
    TmPickles *pickles;
    TmCursor cursor;
    GPtrArray *stack;
    GArray *marks; /* of guint: heights of the stack */
    GPtrArray *memo;
    size_t scale; /* of the limits */
    size_t objects;
    const char *problem;
} Machine;

/* Stands in for what is missing, until the problem is noticed. */
static TmValue *refuse(Machine *machine, const char *problem)
{
    machine->problem = machine->problem ? machine->problem : problem;
    return tm_arena_copy(&machine->pickles->arena, &(TmValue){0}, sizeof(TmValue));
}

static void push(Machine *machine, TmValue value)
{
    machine->objects++;
    g_ptr_array_add(machine->stack, tm_arena_copy(&machine->pickles->arena, &value, sizeof value));
}

static guint floor_of(const Machine *machine)
{
    return machine->marks->len ? g_array_index(machine->marks, guint, machine->marks->len - 1) : 0;
}

/* The height of the stack without its last `count` values. */
static guint below(Machine *machine, guint count)
{
    while (machine->stack->len < floor_of(machine) + count)
        g_ptr_array_add(machine->stack, refuse(machine, "its stack is empty"));
    return machine->stack->len - count;
}

static TmValue *top(Machine *machine)
{
    guint index = below(machine, 1);
    return machine->stack->pdata[index];
}

static TmValue *pop(Machine *machine)
{
    return g_ptr_array_steal_index(machine->stack, below(machine, 1));
}

static guint pop_mark(Machine *machine)
{
    guint height = floor_of(machine);
    if (machine->marks->len)
        g_array_set_size(machine->marks, machine->marks->len - 1);
    else
        refuse(machine, "a mark is missing");
    return height;
}

static size_t room_for(size_t count)
{
    return count < 2 ? count : (size_t)1 << g_bit_storage(count - 1);
}

/* Moves the values above `height` into a container. */
static void move_items(Machine *machine, guint height, TmValue *into)
{
    guint added = machine->stack->len - height;
    if (into->count + added > room_for(into->count)) {
        TmValue **items =
            tm_arena_allocate(&machine->pickles->arena, room_for(into->count + added) * sizeof(TmValue *));
        for (uint32_t i = 0; i < into->count; i++)
            items[i] = into->items[i];
        into->items = items;
    }
    for (guint i = 0; i < added; i++)
        into->items[into->count++] = machine->stack->pdata[height + i];
    g_ptr_array_set_size(machine->stack, (gint)height);
}

static void collect(Machine *machine, guint height, TmValueKind kind)
{
    TmValue container = {.kind = kind};
    move_items(machine, height, &container);
    push(machine, container);
}

static void extend(Machine *machine, guint height, bool keyed)
{
    TmValue *into = height > floor_of(machine) ? machine->stack->pdata[height - 1] : NULL;
    if (!into || (into->kind != TM_VALUE_OBJECT && into->kind != (keyed ? TM_VALUE_DICT : TM_VALUE_LIST)) ||
        (into->count && into->keyed != keyed) || (keyed && (machine->stack->len - height) % 2)) {
        refuse(machine, "items go into what cannot hold them");
        return;
    }
    into->keyed = keyed;
    move_items(machine, height, into);
}

/* The bytes after a length of `width` bytes. */
static void push_bytes(Machine *machine, TmValueKind kind, size_t width)
{
    uint64_t count = tm_take(&machine->cursor, width);
    const char *bytes = tm_take_bytes(&machine->cursor, count);
    if (bytes && kind == TM_VALUE_LONG && count <= sizeof(int64_t))
        push(machine,
             (TmValue){TM_VALUE_INT, .integer = tm_take_signed(&(TmCursor){bytes, count, .at = 0}, count)});
    else if (bytes)
        push(machine, (TmValue){kind, .count = (uint32_t)count, .bytes = bytes});
}

static void push_float(Machine *machine)
{
    uint64_t bits = tm_take(&machine->cursor, sizeof bits);
    push(machine, (TmValue){TM_VALUE_FLOAT, .integer = (int64_t)GUINT64_FROM_BE(bits)});
}

static void push_line(Machine *machine)
{
    TmCursor *cursor = &machine->cursor;
    const char *end = memchr(cursor->data + cursor->at, '\n', cursor->size - cursor->at);
    size_t count = end ? (size_t)(end - cursor->data) - cursor->at : cursor->size;
    const char *bytes = tm_take_bytes(cursor, count + 1);
    push(machine,
         (TmValue){TM_VALUE_TEXT, .count = bytes ? (uint32_t)count : 0, .bytes = bytes ? bytes : ""});
}

/* Multiplies a number in two's complement, lowest byte first, by ten and adds a digit of either sign. */
static void append_digit(uint8_t *bytes, size_t count, int digit)
{
    int carry = digit;
    for (size_t i = 0; i < count; i++) {
        carry += bytes[i] * 10;
        bytes[i] = (uint8_t)carry;
        carry = (carry - bytes[i]) / 256;
    }
}

/* Protocol 1 spells large numbers in decimal, and truth values as 00 and 01. */
static void push_decimal(Machine *machine)
{
    push_line(machine);
    TmValue *value = top(machine);
    const char *text = value->bytes;
    bool negative = value->count > 0 && text[0] == '-';
    uint32_t end = value->count - (value->count > 0 && text[value->count - 1] == 'L');
    uint8_t bytes[MAX_DIGITS / 2] = {0};
    bool valid = end > negative && end < MAX_DIGITS;
    for (uint32_t i = negative; valid && i < end && (valid = g_ascii_isdigit(text[i])); i++)
        append_digit(bytes, sizeof bytes, negative ? '0' - text[i] : text[i] - '0');
    if (!valid)
        refuse(machine, "a number is none, or is too long");
    uint32_t count = sizeof bytes;
    while (count > sizeof(int64_t) && bytes[count - 1] == (bytes[count - 2] & 0x80 ? 0xFF : 0))
        count--;
    if (count > sizeof(int64_t))
        *value = (TmValue){TM_VALUE_LONG, .count = count,
                           .bytes = tm_arena_copy(&machine->pickles->arena, bytes, count)};
    else
        *value =
            (TmValue){value->count == 2 && text[0] == '0' ? TM_VALUE_BOOL : TM_VALUE_INT,
                      .integer = tm_take_signed(&(TmCursor){(const char *)bytes, count, .at = 0}, count)};
}

static void join_global(Machine *machine)
{
    const TmValue *name = pop(machine);
    const TmValue *module = pop(machine);
    if (name->kind != TM_VALUE_TEXT || module->kind != TM_VALUE_TEXT ||
        name->count + module->count >= MAX_GLOBAL) {
        refuse(machine, "a global has no proper name");
        return;
    }
    uint32_t count = module->count + 1 + name->count;
    char *bytes = tm_arena_allocate(&machine->pickles->arena, count);
    memcpy(bytes, module->bytes, module->count);
    bytes[module->count] = '.';
    memcpy(bytes + module->count + 1, name->bytes, name->count);
    machine->objects += count / sizeof(TmValue);
    push(machine, (TmValue){TM_VALUE_GLOBAL, .count = count, .bytes = bytes});
}

static void push_object(Machine *machine)
{
    TmValue *arguments = pop(machine);
    TmValue *callee = pop(machine);
    /* Protocol 1 makes an object from its class, the built-in class below that, and its value as one. */
    TmValue *value = tm_value_is(callee, "copy_reg._reconstructor") ? tm_value_item(arguments, 2) : NULL;
    if (value) {
        callee = arguments->items[0];
        guint height = machine->stack->len;
        if (value->kind != TM_VALUE_NONE)
            g_ptr_array_add(machine->stack, value);
        collect(machine, height, TM_VALUE_TUPLE);
        arguments = pop(machine);
    }
    push(machine, (TmValue){TM_VALUE_OBJECT, .callee = callee, .arguments = arguments});
}

static void push_persistent(Machine *machine)
{
    push(machine, (TmValue){TM_VALUE_PERSISTENT, .arguments = pop(machine)});
    if (!machine->pickles->persistent)
        machine->pickles->persistent = g_ptr_array_new();
    g_ptr_array_add(machine->pickles->persistent, top(machine));
}

static void set_state(Machine *machine)
{
    TmValue *state = pop(machine);
    top(machine)->state = state;
}

static void remember(Machine *machine, uint64_t index)
{
    if (index >= MAX(MAX_STEPS, MIN(MAX_STEPS * machine->scale, machine->cursor.size))) {
        refuse(machine, "its memo is too large");
        return;
    }
    if (index >= machine->memo->len)
        g_ptr_array_set_size(machine->memo, (gint)index + 1);
    machine->memo->pdata[index] = top(machine);
}

static void recall(Machine *machine, uint64_t index)
{
    TmValue *value = index < machine->memo->len ? machine->memo->pdata[index] : NULL;
    g_ptr_array_add(machine->stack, value ? value : refuse(machine, "it refers to nothing"));
}

// clang-format off
static bool run_constant(Machine *machine, uint8_t opcode)
{
    TmCursor *in = &machine->cursor;
    switch (opcode) {
    case 'N':  push(machine, (TmValue){.kind = TM_VALUE_NONE}); break;
    case 0x88: push(machine, (TmValue){TM_VALUE_BOOL, .integer = 1}); break;                      /* NEWTRUE */
    case 0x89: push(machine, (TmValue){TM_VALUE_BOOL, .integer = 0}); break;                      /* NEWFALSE */
    case 'J':  push(machine, (TmValue){TM_VALUE_INT, .integer = tm_take_signed(in, 4)}); break;   /* BININT */
    case 'K':  push(machine, (TmValue){TM_VALUE_INT, .integer = (int64_t)tm_take(in, 1)}); break; /* BININT1 */
    case 'M':  push(machine, (TmValue){TM_VALUE_INT, .integer = (int64_t)tm_take(in, 2)}); break; /* BININT2 */
    case 0x8A: push_bytes(machine, TM_VALUE_LONG, 1); break;             /* LONG1 */
    case 0x8B: push_bytes(machine, TM_VALUE_LONG, 4); break;             /* LONG4 */
    case 'I':  case 'L': push_decimal(machine); break;                   /* INT, LONG */
    case 'G':  push_float(machine); break;                               /* BINFLOAT */
    case 0x8C: case 'U': push_bytes(machine, TM_VALUE_TEXT, 1); break;   /* SHORT_BINUNICODE, SHORT_BINSTRING */
    case 'X':  case 'T': push_bytes(machine, TM_VALUE_TEXT, 4); break;   /* BINUNICODE, BINSTRING */
    case 0x8D: push_bytes(machine, TM_VALUE_TEXT, 8); break;             /* BINUNICODE8 */
    case 'C':  push_bytes(machine, TM_VALUE_BYTES, 1); break;            /* SHORT_BINBYTES */
    case 'B':  push_bytes(machine, TM_VALUE_BYTES, 4); break;            /* BINBYTES */
    case 0x8E: case 0x96: push_bytes(machine, TM_VALUE_BYTES, 8); break; /* BINBYTES8, BYTEARRAY8 */
    case ')':  push(machine, (TmValue){.kind = TM_VALUE_TUPLE}); break;
    case ']':  case 0x8F: push(machine, (TmValue){.kind = TM_VALUE_LIST}); break; /* EMPTY_LIST, EMPTY_SET */
    case '}':  push(machine, (TmValue){TM_VALUE_DICT, .keyed = true}); break;
    default:   return false;
    }
    return true;
}

static void run(Machine *machine, uint8_t opcode)
{
    TmCursor *in = &machine->cursor;
    switch (opcode) {
    case 0x80: if (tm_take(in, 1) > LAST_PROTOCOL) refuse(machine, "its protocol is unknown"); break;
    case 0x95: tm_take_bytes(in, 8); break;                                      /* FRAME */
    case '(':  g_array_append_val(machine->marks, machine->stack->len); break;   /* MARK */
    case '0':  if (machine->stack->len > floor_of(machine)) pop(machine); else pop_mark(machine); break; /* POP */
    case '1':  g_ptr_array_set_size(machine->stack, (gint)pop_mark(machine)); break; /* POP_MARK */
    case '2':  g_ptr_array_add(machine->stack, top(machine)); break;             /* DUP */
    case 't':  collect(machine, pop_mark(machine), TM_VALUE_TUPLE); break;
    case 0x85: case 0x86: case 0x87: collect(machine, below(machine, opcode - 0x84U), TM_VALUE_TUPLE); break;
    case 'l':  case 0x91: collect(machine, pop_mark(machine), TM_VALUE_LIST); break; /* LIST, FROZENSET */
    case 'a':  extend(machine, below(machine, 1), false); break;                 /* APPEND */
    case 'e':  case 0x90: extend(machine, pop_mark(machine), false); break;      /* APPENDS, ADDITEMS */
    case 's':  extend(machine, below(machine, 2), true); break;                  /* SETITEM */
    case 'u':  extend(machine, pop_mark(machine), true); break;                  /* SETITEMS */
    case 'q':  remember(machine, tm_take(in, 1)); break;                         /* BINPUT */
    case 'r':  remember(machine, tm_take(in, 4)); break;                         /* LONG_BINPUT */
    case 0x94: remember(machine, machine->memo->len); break;                     /* MEMOIZE */
    case 'h':  recall(machine, tm_take(in, 1)); break;                           /* BINGET */
    case 'j':  recall(machine, tm_take(in, 4)); break;                           /* LONG_BINGET */
    case 'c':  push_line(machine); push_line(machine); join_global(machine); break; /* GLOBAL */
    case 0x93: join_global(machine); break;                                      /* STACK_GLOBAL */
    case 'R':  case 0x81: push_object(machine); break;                           /* REDUCE, NEWOBJ */
    case 0x92: collect(machine, below(machine, 2), TM_VALUE_TUPLE); push_object(machine); break; /* NEWOBJ_EX */
    case 'b':  set_state(machine); break;                                        /* BUILD */
    case 'Q':  push_persistent(machine); break;                                  /* BINPERSID */
    default:   if (!run_constant(machine, opcode)) refuse(machine, "an opcode is none of protocols 1 to 5");
    }
}
// clang-format on

TmValue *tm_unpickle(TmPickles *pickles, const char *text, size_t size, size_t *at, GError **error)
{
    g_autoptr(GPtrArray) stack = g_ptr_array_new();
    g_autoptr(GPtrArray) memo = g_ptr_array_new();
    g_autoptr(GArray) marks = g_array_new(FALSE, FALSE, sizeof(guint));
    size_t scale = pickles->is_index ? TM_INDEX_SCALE : 1;
    Machine machine = {pickles,       {text, MIN(size, TM_MAX_PICKLE * scale), .at = *at}, stack, marks, memo,
                       .scale = scale};
    TmValue *result = NULL;
    while (!result) {
        *at = machine.cursor.at;
        uint8_t opcode = (uint8_t)tm_take(&machine.cursor, 1);
        if (opcode == '.')
            result = pop(&machine);
        else
            run(&machine, opcode);
        if (machine.cursor.ran_out)
            tm_set_error(error, ENODATA, "truncated: the pickle ends early");
        else if (machine.problem)
            tm_set_error(error, EINVAL, "the pickle is damaged at byte %zu: %s", *at, machine.problem);
        else if (++pickles->steps > MAX_STEPS * scale || machine.objects > MAX_OBJECTS * scale)
            tm_set_error(error, EFBIG,
                         "the pickle is over the limit of %zu,000,000 objects or %zu,000,000 steps",
                         MAX_OBJECTS / MILLION * scale, MAX_STEPS / MILLION * scale);
        else
            continue;
        return NULL;
    }
    *at = machine.cursor.at;
    return result;
}

void tm_pickles_clear(TmPickles *pickles)
{
    tm_arena_clear(&pickles->arena);
    g_clear_pointer(&pickles->persistent, g_ptr_array_unref);
    pickles->steps = 0;
}

bool tm_value_is(const TmValue *value, const char *text)
{
    return value && (value->kind == TM_VALUE_TEXT || value->kind == TM_VALUE_GLOBAL) &&
           value->count == strlen(text) && memcmp(value->bytes, text, value->count) == 0;
}

TmValue *tm_value_item(const TmValue *value, size_t index)
{
    return value && (value->kind == TM_VALUE_TUPLE || value->kind == TM_VALUE_LIST) && index < value->count
               ? value->items[index]
               : NULL;
}

TmValue *tm_value_get(const TmValue *value, const char *key)
{
    for (uint32_t i = value && value->keyed ? value->count : 0; i > 0; i -= 2)
        if (tm_value_is(value->items[i - 2], key))
            return value->items[i - 1];
    return NULL;
}

bool tm_value_count(const TmValue *value, uint64_t *count)
{
    *count = value && value->kind == TM_VALUE_INT ? (uint64_t)value->integer : UINT64_MAX;
    return *count <= INT64_MAX;
}

char *tm_value_name(const TmValue *global, const char *package)
{
    size_t length = strlen(package);
    if (!global || global->kind != TM_VALUE_GLOBAL || global->count < length ||
        memcmp(global->bytes, package, length) != 0)
        return g_strdup("");
    const char *name = (const char *)memrchr(global->bytes, '.', global->count) + 1;
    return g_strndup(name, (gsize)(global->bytes + global->count - name));
}
