#include "io/forecast.h"

/* A request costs more than this many bytes. */
enum { MAX_GAP = 4096 };

void tm_forecast_add(TmForecast *forecast, TmRange range)
{
    TmRange *last = &forecast->last;
    if (range.size == 0 || !tm_file_far(range.file, NULL))
        return;
    if (last->file == range.file && range.offset >= last->offset &&
        range.offset <= last->offset + last->size + MAX_GAP) {
        last->size = MAX(last->size, range.offset + range.size - last->offset);
        return;
    }
    tm_forecast_issue(forecast);
    *last = range;
}

void tm_forecast_issue(TmForecast *forecast)
{
    void *data = NULL;
    if (forecast->last.file) {
        forecast->told = tm_file_far(forecast->last.file, &data);
        forecast->told->expect(data, forecast->last.size, forecast->last.offset, forecast);
    }
    forecast->last = (TmRange){0};
}

void tm_forecast_clear(TmForecast *forecast)
{
    if (forecast->told)
        forecast->told->forget(forecast);
    *forecast = (TmForecast){0};
}
