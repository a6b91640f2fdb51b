#include "source/companions/kinds.h"

#include <glib.h>
#include <pthread.h>

#define CONFIGS \
    "config|params|modules|(modular_)?model_index|config_sentence_transformers|quanto_qmap|" \
    "quantization_map|" \
    "(generation|adapter|tokenizer|audio_tokenizer|processor|(video_)?preprocessor|feature_extractor|" \
    "scheduler|guider|router|open_clip|quantize|quantization|(hf_)?quant|sentence_[a-z-]+)_config"
#define TOKENIZER_TABLES \
    "tokenizer(\\.[0-9.]+)?|special_tokens_map|added_tokens|(entity_|target_)?vocab|vocab-(src|tgt)|" \
    "normalizer|tekken|emoji|byte_maps|word_(shape|pronunciation)|chat_template|alphabet|" \
    "speaker_embeddings_path"
#define VOCABULARIES \
    "(vocab|merges|dict)\\.txt|" \
    "(tokenizer|spiece|sentencepiece(\\.bpe)?|spm(_char)?|tiktoken)\\.model(\\.v\\w+)?|" \
    "(source|target)\\.spm|bpe\\.codes|prophetnet\\.tokenizer|[^.].*\\.tiktoken|chat_template\\.jinja"
#define CARDS "README|NOTICE|COPYING|USE_POLICY|(MODEL_)?LICEN[CS]E([-_]\\w+)?"
#define WEIGHTS "(pytorch_|diffusion_pytorch_|adapter_)?model|consolidated|adapter(?=\\.)"
#define TRAINERS \
    "^(trainer_(state|log)|training_(args|config|state)|(all|train|eval|test|predict)_results|hparams|args|" \
    "zero_to_fp32|wandb-\\w+|(ds|deepspeed|accelerator)_config)\\."
#define TELLING_WORD \
    "(^|[-_. ])(logs?|stdout|stderr|credentials?|secrets?|passwords?|token|api[-_]?keys?)[-_. ]"
#define OTHER_INDEX "\\.(safetensors|bin|pt|pth|h5|msgpack|ckpt)\\.index\\."
#define FOREIGN_FOLDER \
    "^\\.|^(onnx|openvino|coreml|original|wandb|runs|logs|lightning_logs|tensorboard|mlruns|" \
    "checkpoint-[0-9]+|global_step[0-9]+|__pycache__|venv|site-packages|node_modules)$|" \
    "\\.(mlpackage|left-out)$"

/* The first that matches decides. */
static const struct {
    const char *pattern;
    TmFileKind kind;
} table[] = {
    {"^((" CONFIGS "|" TOKENIZER_TABLES ")\\.json|" VOCABULARIES ")$", TM_FILE_NEEDED},
    {"^((" CARDS ")(\\.(md|txt|rst))?|\\.gitattributes)$", TM_FILE_CARD},
    {"^(" WEIGHTS ")([-.].*)?\\.(safetensors|bin)(\\.index\\..*json)?$", TM_FILE_WEIGHTS},
    {"^\\.|" TRAINERS "|" TELLING_WORD "|" OTHER_INDEX, TM_FILE_OTHER},
    {"\\.(json|ya?ml|txt|md|rst|py|jinja|model|spm|bpe|vocab|codes)$", TM_FILE_TEXT},
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static GRegex *files[G_N_ELEMENTS(table)];
static GRegex *foreign_folder;

static void compile(void)
{
    const GRegexCompileFlags flags = G_REGEX_RAW | G_REGEX_CASELESS | G_REGEX_DOLLAR_ENDONLY;
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        files[i] = g_regex_new(table[i].pattern, flags, 0, NULL);
    foreign_folder = g_regex_new(FOREIGN_FOLDER, flags, 0, NULL);
}

TmFileKind tm_file_kind(const char *name)
{
    pthread_once(&once, compile);
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        if (g_regex_match(files[i], name, 0, NULL))
            return table[i].kind;
    return TM_FILE_OTHER;
}

bool tm_is_foreign_folder(const char *name)
{
    pthread_once(&once, compile);
    return g_regex_match(foreign_folder, name, 0, NULL);
}
