/* The hidden work folder beside an output, and the lock that admits one writer. */
#pragma once

#include "io/io.h"

typedef struct {
    char *path;
    int lock;
} TmWorkdir;

/* Makes or reopens the folder for the absolute path `output`. EBUSY if another writer has it. */
bool tm_workdir_open(TmWorkdir *work, const char *output, GError **error);

bool tm_workdir_exists(const char *output);

/* The path of a name in it. */
char *tm_workdir_path(const TmWorkdir *work, const char *name);

/* What a writer announces while it is not publishing, if it cannot be asked. */
#define TM_WRITER_IDLE "idle"

/* Leaves a word in the lock file for tm_workdir_holder, in place of any other. */
bool tm_workdir_announce(const TmWorkdir *work, const char *word, GError **error);

/* What the writer of `output` has announced, "" if nothing, or NULL if there is no writer. */
char *tm_workdir_holder(const char *output);

/* Removes all but the lock. */
bool tm_workdir_empty(const TmWorkdir *work, GError **error);

/* Gives up the lock, and removes the folder if nothing else is in it. */
void tm_workdir_close(TmWorkdir *work);
