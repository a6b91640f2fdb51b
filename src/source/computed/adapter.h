/* The tensors of a LoRA by what they do, however PEFT, diffusers or kohya spell them. */
#pragma once

#include "source/checkpoint.h"
#include "source/computed/settings.h"

typedef enum {
    TM_LORA_WHOLE, /* it replaces a tensor */
    TM_LORA_DOWN,
    TM_LORA_UP,
    TM_LORA_ALPHA,
    TM_LORA_LENGTHS,
    TM_LORA_BIAS,
    TM_LORA_TOKENS,
    TM_LORA_ROLES,
} TmLoraRole;

/* All that it does to one module, or one tensor that it replaces. */
typedef struct {
    char *module;      /* its path, perhaps behind the name of a component */
    const char *local; /* the part of that which the settings know */
    char *parameter;   /* the last name of the tensor */
    bool flat;         /* underscores may stand for dots */
    bool embedding;
    const TmLoraSettings *settings; /* or NULL */
    const TmTensor *parts[TM_LORA_ROLES];
} TmPatch;

typedef struct {
    GPtrArray *patches;   /* of TmPatch, those that replace first */
    GHashTable *settings; /* by component, or "" */
    uint64_t stamp;       /* of the text of its config */
} TmAdapter;

/* Fails unless every tensor has a role. Clear it even then. */
bool tm_adapter_read(TmAdapter *adapter, const TmCheckpoint *checkpoint, GError **error);
void tm_adapter_clear(TmAdapter *adapter);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmAdapter, tm_adapter_clear)

/* The name of one of its tensors, for a message. */
const char *tm_patch_title(const TmPatch *patch);
