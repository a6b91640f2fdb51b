/* Whatever a source format lists can be read from end to end, or fails with a cause. The corpus decides which
 * format is tried. */
#include "fuzz.h"
#include "io/io.h"
#include "source/open.h"
#include "tensor/view.h"

#include "format/sniff.h"
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_TENSORS = 20, READ = 5000 };

/* The index of a distributed checkpoint is its own only other file, under the name that it has here. */
#define NUMBER 99

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_auto(TmFd) made = memfd_create("source", MFD_CLOEXEC);
    g_auto(TmFd) fd = dup2(made, NUMBER);
    g_assert(fd >= 0 && tm_write(fd, data, size));
    const char *path = "/proc/self/fd/" G_STRINGIFY(NUMBER);
    g_autoptr(GError) refusal = NULL;
    /* An index of shards would lead to other files. */
    if (tm_sniff_index((const char *)data, size))
        return 0;
    g_autoptr(TmCheckpoint) checkpoint = tm_checkpoint_open((const char *[]){path, NULL},
                                                            (TmOpening){.salvage = size % 2,
                                                                        .metadata = (char *[]){"*", NULL},
                                                                        .unwrap = size % 3 ? NULL : "auto"},
                                                            &refusal);
    g_assert(!checkpoint != !refusal);
    for (guint i = 0; checkpoint && i < MIN(checkpoint->tensors->len, MAX_TENSORS); i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        const TmNpyStyle style = {.raw = i % 2};
        uint64_t end = tm_view_size(tensor, &style);
        char buffer[READ];
        g_autoptr(GError) error = NULL;
        if (tm_view_read(tensor, &style, buffer, READ, 0, &error) < 0 ||
            tm_view_read(tensor, &style, buffer, READ, end - MIN(end, READ), &error) < 0)
            g_assert(strstr(error->message, "deflated member") ||
                     strstr(error->message, "fails its checksum") || strstr(error->message, "a chunk of"));
    }
    return 0;
}
