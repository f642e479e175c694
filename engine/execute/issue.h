// All work for the device and the transport is issued here, and behaves as if it ran in the order
// of the calls. The issuer picks a queue for each operation and makes it wait for those whose bytes
// it shares, so that exchanges and copies overlap compute wherever they touch other memory. On a
// device whose memory is the host's, every call has finished when it returns.
//
// Arguments are read before a call returns; the memory that they point into is not.
#pragma once

#include "comm/transport.h"

typedef struct cd_issuer cd_issuer;

// Both outlive the issuer. Closing does not wait: call cd_issue_finish first.
cd_status cd_issuer_open(cd_device *device, cd_transport *transport, cd_issuer **issuer);
void cd_issuer_close(cd_issuer *issuer);

cd_status cd_issue_call(cd_issuer *issuer, const cd_call *call);

// Empty views are allowed.
cd_status cd_issue_copy(cd_issuer *issuer, const cd_view *to, const cd_view *from,
                        cd_combine combine);
cd_status cd_issue_fill(cd_issuer *issuer, const cd_view *to, double value);

// Between CD_MEMORY_DEVICE and CD_MEMORY_HOST. A plain copy where they are the same memory.
cd_status cd_issue_upload(cd_issuer *issuer, void *to, const void *from, int64_t bytes);
cd_status cd_issue_download(cd_issuer *issuer, void *to, const void *from, int64_t bytes);

// As in cd_transport.
cd_status cd_issue_exchange(cd_issuer *issuer, const cd_message *sends, int send_count,
                            const cd_message *receives, int receive_count);
cd_status cd_issue_all_reduce(cd_issuer *issuer, void *data, int64_t count, cd_type type,
                              cd_combine combine);

// The host is about to read, or to write, this range of CD_MEMORY_HOST. Each waits only for the
// work that touches the range, so two buffers used in turn keep the device busy.
cd_status cd_issue_host_read(cd_issuer *issuer, const void *data, int64_t bytes);
cd_status cd_issue_host_write(cd_issuer *issuer, void *data, int64_t bytes);

// Waits for everything. Call it before a collective of cd_world, which another rank reaches only
// when this one's messages have gone out.
cd_status cd_issue_finish(cd_issuer *issuer);

// ---- A span of operations can be recorded once and replayed at the cost of one: a CUDA graph.

typedef struct cd_recording cd_recording;

// The same on every rank. False on the CPU, and where exchanges go through the host.
bool cd_issue_can_record(const cd_issuer *issuer);

// What is issued between these two is recorded and not run. The host does not wait in between (no
// host_read, host_write or finish), the same span has already run once unrecorded, and all ranks
// record and replay alike. Uploads read their host memory at each replay. `end` follows every
// `begin` that succeeded, even after a failure. A recording lasts until the issuer is closed.
cd_status cd_issue_record_begin(cd_issuer *issuer);
cd_status cd_issue_record_end(cd_issuer *issuer, const cd_recording **recording);
cd_status cd_issue_replay(cd_issuer *issuer, const cd_recording *recording);
