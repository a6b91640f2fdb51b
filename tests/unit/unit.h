/* Each unit test program defines add_tests; main.c runs them. */
#pragma once

#include <check.h>

void add_tests(TCase *tests);
