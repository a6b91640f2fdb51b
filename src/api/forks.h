/* Keeping fork() out while a call may hold a lock, which would stay held in the child for good. */
#pragma once

/* A thread is inside from the first to the second. They do not nest, and it may itself fork meanwhile. */
void tm_forks_hold(void);
void tm_forks_allow(void);
