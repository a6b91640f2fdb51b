#include "tensor/tally.h"

#include "io/workers.h"
#include "tensor/payload.h"

#include <string.h>

enum { LINE = 64 };

typedef struct {
    const TmTensor *tensors[2];
    const TmTally *tally;
    TmProgress *progress;
    uint64_t count;
    size_t step;      /* elements in a piece */
    size_t places[2]; /* of each tensor's bytes in a thread's room, which starts with the figures */
    bool enough;
} Job;

static const TmDtype *type_of(const TmTensor *tensor)
{
    return tensor->dtype->kind == TM_KIND_OPAQUE ? TM_TYPE(U8) : tensor->dtype;
}

uint64_t tm_tally_count(const TmTensor *tensor)
{
    return tensor->dtype->kind == TM_KIND_OPAQUE ? tensor->size : tm_tensor_elements(tensor);
}

static size_t count_in(const Job *job, uint64_t index)
{
    return MIN(job->count - index * job->step, job->step);
}

static bool prepare(uint64_t index, void *room, void *data, GError **error)
{
    const Job *job = data;
    size_t count = count_in(job, index);
    TmBatch batches[2] = {0};
    for (size_t i = 0; i < 2 && job->tensors[i]; i++) {
        const TmTensor *tensor = job->tensors[i];
        char *stored = (char *)room + job->places[i];
        const TmDtype *type = type_of(tensor);
        batches[i] = (TmBatch){type, stored, 0};
        if (!tm_payload_read(tensor, tensor->dtype, stored, count * type->bits / 8,
                             index * job->step * type->bits / 8, error))
            return false;
    }
    memset(room, 0, job->tally->size);
    for (size_t done = 0; done < count; done += TM_BATCH) {
        for (size_t i = 0; i < 2 && batches[i].type; i++) {
            batches[i].stored += batches[i].count * batches[i].type->bits / 8;
            batches[i].count = MIN(count - done, TM_BATCH);
        }
        job->tally->add(room, batches, job->tally->data);
    }
    return true;
}

static bool conclude(uint64_t index, void *room, void *data, GError **error)
{
    Job *job = data;
    job->enough = !job->tally->merge(room, job->tally->data);
    return !job->enough &&
           tm_progress_add(job->progress, count_in(job, index) * type_of(job->tensors[0])->bits / 8, error);
}

bool tm_tally(const TmTensor *a, const TmTensor *b, const TmTally *tally, TmProgress *progress,
              GError **error)
{
    TmPace first = tm_payload_pace(a);
    TmPace second = b ? tm_payload_pace(b) : first;
    Job job = {{a, b}, tally, progress, .count = tm_tally_count(a)};
    job.step = CLAMP(job.count, 1, MAX(first.elements, second.elements));
    size_t room = tally->size;
    for (size_t i = 0; i < 2 && job.tensors[i]; i++) {
        job.places[i] = (room + LINE - 1) / LINE * LINE;
        room = job.places[i] + job.step * type_of(job.tensors[i])->bits / 8;
    }
    const TmWork work = {
        (job.count + job.step - 1) / job.step, room, prepare, conclude, &job, first.alone || second.alone};
    return tm_work(&work, error) || job.enough;
}
