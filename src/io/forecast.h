/* Telling files that lie far away which bytes will be read, and in what order. Others take no notice. */
#pragma once

#include "io/file.h"

/* It starts as zeros, and must not move. */
typedef struct {
    TmRange last; /* not told yet, as the next may join it */
    const TmFileOperations *told;
} TmForecast;

void tm_forecast_add(TmForecast *forecast, TmRange range);

/* Call it after the last. */
void tm_forecast_issue(TmForecast *forecast);

/* What has not been fetched by now is no longer wanted. */
void tm_forecast_clear(TmForecast *forecast);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmForecast, tm_forecast_clear)
