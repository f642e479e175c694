// What the launcher, if there is one, tells a process through its environment.
#pragma once

#include <stdbool.h>

typedef struct {
    int tasks;            // 1 with no launcher; 0 if there is one that does not say
    int task;             // this one's number
    const char *variable; // that gave `tasks`
    bool one_node;        // known to be so
    bool wired;           // it offers a way for the tasks' MPI to find each other
} cd_launcher;

cd_launcher cd_launcher_read(void);
