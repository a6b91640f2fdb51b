/* The program's console. main checks stdout for errors at the end. */
#pragma once

#include "command/console.h"

/* It shows progress on stderr if that is a terminal and the work takes long. */
TmConsole tm_terminal(void);

/* Takes the meter off the screen. */
void tm_meter_hide(void);

/* Ends the process by the signal that stopped protected work, if one did. */
void tm_die_if_interrupted(void);
