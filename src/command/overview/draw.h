/* A map, drawn. */
#pragma once

#include "command/console.h"
#include "command/overview/map.h"

void tm_map_print(TmConsole *console, const TmMap *map);

/* The text of an SVG file. */
GString *tm_map_plot(const TmMap *map, const char *title);
