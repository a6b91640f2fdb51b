/* DLPack's capsules. Their destructor is in C, as it may run during an exception or the interpreter's end.
 *
 * The three functions are of Python's stable ABI and come from the process, so the build needs no Python. */
#include <stdbool.h>
#include <tensormount/tensormount.h>

#define FROM_PYTHON __attribute__((weak, visibility("default")))

FROM_PYTHON void *PyCapsule_New(void *pointer, const char *name, void (*destructor)(void *capsule));
FROM_PYTHON int PyCapsule_IsValid(void *capsule, const char *name);
FROM_PYTHON void *PyCapsule_GetPointer(void *capsule, const char *name);

TENSORMOUNT_API void *tensormount_capsule(void **managed, bool versioned);
TENSORMOUNT_API void tensormount_capsule_drop(void *managed, bool versioned);

static const char *const names[] = {"dltensor", "dltensor_versioned"};

/* Calls the deleter, which is the eighth word of the older structure and the third of the newer. */
void tensormount_capsule_drop(void *managed, bool versioned)
{
    if (managed)
        ((void (**)(void *))managed)[versioned ? 2 : 7](managed);
}

/* Whoever takes the tensor renames its capsule. */
static void destroy(void *capsule)
{
    for (int versioned = 0; versioned < 2; versioned++)
        if (PyCapsule_IsValid(capsule, names[versioned]))
            tensormount_capsule_drop(PyCapsule_GetPointer(capsule, names[versioned]), versioned);
}

/* Takes *managed over if it succeeds. It needs the GIL. */
void *tensormount_capsule(void **managed, bool versioned)
{
    void *capsule = PyCapsule_New(*managed, names[versioned], destroy);
    if (capsule)
        *managed = NULL;
    return capsule;
}
