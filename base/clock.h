#pragma once

// Since an arbitrary start; it never goes back.
double cd_clock_seconds(void);
