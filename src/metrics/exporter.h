/* Keeps the metrics in metrics_file and serves them on metrics_port, where those are set.
 *
 * The daemon's main thread calls it. It has one thread for the file and one for HTTP, and no lock.
 */
#pragma once

#include "volume/volume.h"

struct exporter;

/* Takes the port, so that a wrong one fails before the store is claimed. Close it after an error
 * too. */
struct error *exporter_open(const struct config *config, struct exporter **exporter);
struct error *exporter_start(struct exporter *exporter, struct volume *volume);

/* Leaves a file that says that the volume is down. */
void exporter_close(struct exporter *exporter);
