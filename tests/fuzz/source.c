/* Whatever a source format lists can be read from end to end, or fails with a cause. The corpus decides which
 * format is tried. */
#include "fuzz.h"
#include "io/io.h"
#include "source/open.h"
#include "tensor/view.h"

#include <sys/mman.h>

enum { MAX_TENSORS = 20, READ = 5000 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_auto(TmFd) fd = memfd_create("source", MFD_CLOEXEC);
    g_assert(fd >= 0 && tm_write(fd, data, size));
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autoptr(GError) refusal = NULL;
    /* An index would lead to other files. */
    if (size < 2 || !strchr("PG\x80", data[0]) || !data[0])
        return 0;
    g_autoptr(TmCheckpoint) checkpoint =
        tm_checkpoint_open((const char *[]){path, NULL},
                           (TmOpening){.salvage = size % 2, .metadata = (char *[]){"*", NULL}}, &refusal);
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
                     strstr(error->message, "fails its checksum"));
    }
    return 0;
}
