/* The channel between commands and a daemon: an abstract Unix socket, which outlives the mount and
 * so can carry the result of an unmount. A request is a word on a line, and each reply is one
 * line of JSON. Both ends check who the other is. */
#pragma once

#include "control/mounts.h"
#include "format/cjson.h"
#include "io/progress.h"

#include <stdio.h>
#include <sys/socket.h>

#define TM_ASK_STATUS "status"
#define TM_ASK_COMMIT "commit"
#define TM_ASK_SETTLE "settle" /* reply once no publish is under way or about to be */
/* With the id of a mount: publish and reply; then expect TM_SAY_UNMOUNTED and reply at the end. For a copy
 * of the daemon's mount it does not publish, and replies have "stays" while the daemon goes on. */
#define TM_ASK_UNMOUNT "unmount"
#define TM_ASK_DISCARD "discard" /* the same, without publishing */
#define TM_ASK_ABANDON "abandon" /* likewise, but work that was resumed is kept */
#define TM_SAY_UNMOUNTED "unmounted"
#define TM_SAY_DETACHING \
    "detaching" /* in its place, with no reply: the ending holds once the last user has gone */

enum { TM_EXIT_OK, TM_EXIT_FAILED, TM_EXIT_USAGE, TM_EXIT_LEFT_OUT };

/* Returns a listening socket and its address. With a mount's device, tm_client_connect finds it. With NULL,
 * only those who are told the address do. */
int tm_channel_listen(const char *device, char **address, GError **error);

bool tm_channel_peer(int fd, struct ucred *peer);

/* Limits how long sending and receiving may block; 0 for ever. */
bool tm_channel_set_timeout(int fd, int seconds);

bool tm_channel_send(int fd, const char *line);

/* The client's end. */
typedef struct {
    FILE *stream;
    int process; /* a pidfd of the daemon, or -1 */
} TmClient;

bool tm_client_connect(TmClient *client, const TmMountInfo *mount, GError **error);

/* For an address from a work folder. */
bool tm_client_connect_to(TmClient *client, const char *address);

/* Sends a word and returns the reply, or NULL if the daemon ended or `progress` stopped the wait. That may be
 * NULL. */
cJSON *tm_client_ask(TmClient *client, const char *word, TmProgress *progress);

void tm_client_wait_for_exit(TmClient *client);
void tm_client_clear(TmClient *client);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmClient, tm_client_clear)
