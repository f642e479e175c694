// Linked into the split-equals-unsplit suite, around the issuer and the strict device. REMOVE lists
// what to leave out, all of it harmless on the CPU:
//   upload, download   the host reaches into device memory itself
//   one-upload         the tenth upload is lost
//   exchange-wait      compute and copies are not waited for by exchanges
//   compute-wait       compute does not wait for exchanges and copies
//   read-wait          the host reads what is being downloaded
//   write-wait         the host overwrites what is being uploaded
#include <stdlib.h>

#include "engine/execute/issue.h"
#include "kernels/devices.h"

#define AROUND(function)                                                                           \
    __typeof__(function) whole_##function __asm__("__real_" #function);                            \
    __typeof__(function) lacking_##function __asm__("__wrap_" #function)

AROUND(cd_issue_upload);
AROUND(cd_issue_download);
AROUND(cd_issue_host_read);
AROUND(cd_issue_host_write);
AROUND(cd_strict_open);

static bool is_removed(const char *name) {
    const char *list = getenv("REMOVE");
    const char *found = list ? strstr(list, name) : NULL;
    return found && (found == list || found[-1] == ',');
}

static cd_status move_directly(void *to, const void *from, int64_t bytes) {
    memmove(to, from, (size_t)bytes);
    return CD_OK;
}

cd_status lacking_cd_issue_upload(cd_issuer *issuer, void *to, const void *from, int64_t bytes) {
    return is_removed("upload") ? move_directly(to, from, bytes)
                                : whole_cd_issue_upload(issuer, to, from, bytes);
}

cd_status lacking_cd_issue_download(cd_issuer *issuer, void *to, const void *from, int64_t bytes) {
    return is_removed("download") ? move_directly(to, from, bytes)
                                  : whole_cd_issue_download(issuer, to, from, bytes);
}

cd_status lacking_cd_issue_host_read(cd_issuer *issuer, const void *data, int64_t bytes) {
    return is_removed("read-wait") ? CD_OK : whole_cd_issue_host_read(issuer, data, bytes);
}

cd_status lacking_cd_issue_host_write(cd_issuer *issuer, void *data, int64_t bytes) {
    return is_removed("write-wait") ? CD_OK : whole_cd_issue_host_write(issuer, data, bytes);
}

static cd_device whole;

static cd_status upload(cd_device *device, cd_queue queue, void *to, const void *from,
                        int64_t bytes) {
    static int count;
    return ++count == 10 && is_removed("one-upload") ? CD_OK
                                                     : whole.upload(device, queue, to, from, bytes);
}

static cd_status wait_for(cd_device *device, cd_queue queue, int event) {
    bool removed = (queue == CD_QUEUE_EXCHANGE && is_removed("exchange-wait")) ||
                   (queue == CD_QUEUE_COMPUTE && is_removed("compute-wait"));
    return removed ? CD_OK : whole.wait(device, queue, event);
}

cd_status lacking_cd_strict_open(const cd_device_options *options, cd_device **device) {
    CD_TRY(whole_cd_strict_open(options, device));
    whole = **device;
    (*device)->upload = upload;
    (*device)->wait = wait_for;
    return CD_OK;
}
