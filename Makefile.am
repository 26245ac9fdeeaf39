AM_CPPFLAGS = -D_GNU_SOURCE -DFUSE_USE_VERSION=312 -I$(srcdir)/src -I$(srcdir) $(DEPS_CFLAGS)
AM_CFLAGS = -std=gnu17 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	$(WERROR)
ARFLAGS = cr
LDADD = libstagefs.a $(DEPS_LIBS) $(CMOCKA_LIBS)

bin_PROGRAMS = stagefs
stagefs_SOURCES = src/cli/main.c
stagefs_LDADD = libstagefs.a $(DEPS_LIBS)

noinst_LIBRARIES = libstagefs.a
libstagefs_a_SOURCES = \
	journal/apply.c journal/attempts.c journal/attic.c journal/attic.h journal/backlog.c \
	journal/backlog.h journal/checkpoint.c journal/checkpoint.h journal/clones.c \
	journal/clones.h journal/db.c journal/db.h journal/decode.c journal/encode.c \
	journal/events.c journal/events.h journal/export.c journal/footprint.c journal/footprint.h \
	journal/journal.h journal/lines.c journal/lines.h journal/modes.c journal/modes.h \
	journal/nested.c journal/nested.h journal/open.c journal/operations.c journal/operations.h \
	journal/places.c journal/places.h journal/queries.c journal/queries.h journal/record.c \
	journal/record.h journal/rescues.c journal/rescues.h journal/scratch.c journal/scratch.h \
	journal/settings.c journal/snapshots.c journal/snapshots.h journal/steps.c journal/steps.h \
	journal/timeline.c journal/timeline.h journal/tree.c journal/tree.h journal/unrecorded.c \
	journal/unrecorded.h journal/versions.c journal/versions.h journal/wal_batch.c \
	journal/watches.c journal/xattrs.c journal/xattrs.h \
	src/base/acl.c src/base/acl.h src/base/child.c src/base/child.h src/base/clock.c \
	src/base/clock.h src/base/compress.c src/base/compress.h src/base/digest.c \
	src/base/digest.h src/base/error.c src/base/error.h src/base/io.c src/base/io.h \
	src/base/lease.c src/base/lease.h src/base/log.c src/base/log.h src/base/pace.c \
	src/base/pace.h src/base/path.c src/base/path.h src/base/patience.c src/base/patience.h \
	src/base/pool.c src/base/pool.h src/base/scope.h src/base/signature.c src/base/signature.h \
	src/base/text.c src/base/text.h \
	src/cli/apart.c src/cli/apart.h src/cli/apply.c src/cli/archive.c src/cli/archive.h \
	src/cli/aside.c src/cli/aside.h src/cli/check.c src/cli/check.h src/cli/command.c \
	src/cli/command.h src/cli/deletion.c src/cli/deletion.h src/cli/doctor.c src/cli/events.c \
	src/cli/gc.c src/cli/helpers.c src/cli/inventory.c src/cli/inventory.h src/cli/lock.c \
	src/cli/lock.h src/cli/log.c src/cli/mappings.c src/cli/mappings.h src/cli/mount.c \
	src/cli/notify.c src/cli/notify.h src/cli/operation.c src/cli/operation.h \
	src/cli/progress.c src/cli/progress.h src/cli/promote.c src/cli/promotion.c \
	src/cli/promotion.h src/cli/removal.c src/cli/removal.h src/cli/report.c src/cli/run.c \
	src/cli/salvage.c src/cli/set.c src/cli/show.c src/cli/snapshot.c src/cli/status.c \
	src/cli/sync.c src/cli/trees.c src/cli/tx.c src/cli/unmount.c src/cli/utab.c \
	src/cli/utab.h src/cli/verify.c src/cli/volumes.c src/cli/writers.c src/cli/writers.h \
	src/content/blob.c src/content/cache.c src/content/content.c src/content/content.h \
	src/content/draft.c src/content/draft.h src/content/draft_internal.h src/content/fetch.c \
	src/content/fingerprint.c src/content/flush.c src/content/hasher.c src/content/hasher.h \
	src/content/internal.h src/content/layout.c src/content/layout.h src/content/passing.c \
	src/content/read.c src/content/readback.c src/content/readback.h src/content/recognise.c \
	src/content/recover.c src/content/seal.c src/content/slots.c src/content/space.c \
	src/content/spill.c src/content/steady.c src/content/steady.h src/content/stream.c \
	src/control/batch_text.c src/control/batch_text.h src/control/changes.c \
	src/control/channel.c src/control/channel.h src/control/client.c src/control/client.h \
	src/control/handlers.c src/control/history.c src/control/location.c src/control/location.h \
	src/control/operations.c src/control/request.h src/control/restore.c src/control/restore.h \
	src/control/scratch.c src/control/server.c src/control/server.h src/control/snapshots.c \
	src/control/upkeep.c \
	src/fs/acls.c src/fs/acls.h src/fs/adopt.c src/fs/atomic.c src/fs/attributes.c \
	src/fs/batch.c src/fs/batch.h src/fs/change.c src/fs/close.c src/fs/directory.c \
	src/fs/fading.c src/fs/fading.h src/fs/file.c src/fs/found.c src/fs/found.h src/fs/fs.c \
	src/fs/fs.h src/fs/ids.c src/fs/in_use.c src/fs/in_use.h src/fs/internal.h src/fs/killed.c \
	src/fs/killed.h src/fs/listing.c src/fs/merge.c src/fs/names.c src/fs/nested.c \
	src/fs/past.c src/fs/rename.c src/fs/revive.c src/fs/revive.h src/fs/survey.c \
	src/fs/transaction.c src/fs/walk.c \
	src/fuse/attributes.c src/fuse/attributes.h src/fuse/caller.c src/fuse/fate.c \
	src/fuse/fate.h src/fuse/files.c src/fuse/internal.h src/fuse/invalidate.c \
	src/fuse/names.c src/fuse/request.c src/fuse/session.c src/fuse/session.h \
	src/inspect/audit.c src/inspect/audit.h src/inspect/auditor.h src/inspect/chain.c \
	src/inspect/replay.c src/inspect/replay.h src/inspect/summary.c src/inspect/summary.h \
	src/publish/amend.c src/publish/attic.c src/publish/catch_up.c \
	src/publish/checkpoint_files.c src/publish/checkpoint_files.h src/publish/checkpoints.c \
	src/publish/checks.c src/publish/checks.h src/publish/claim.c src/publish/commit.c \
	src/publish/cut.c src/publish/delete_steps.c src/publish/displaced.c src/publish/execute.c \
	src/publish/exposure.c src/publish/fencing.c src/publish/fencing.h src/publish/follower.c \
	src/publish/inherited.c src/publish/inherited.h src/publish/internal.h \
	src/publish/ledger.c src/publish/ledger.h src/publish/lookout.c src/publish/lookout.h \
	src/publish/match.c src/publish/match.h src/publish/mode_pass.c src/publish/mode_steps.c \
	src/publish/modes.c src/publish/modes.h src/publish/modes_internal.h \
	src/publish/multipart.c src/publish/multipart.h src/publish/object_steps.c \
	src/publish/obstacles.c src/publish/obstacles.h src/publish/open_root.c src/publish/plan.c \
	src/publish/plan.h src/publish/presence.h src/publish/publisher.c src/publish/publisher.h \
	src/publish/rename_steps.c src/publish/repair.c src/publish/rescue.c src/publish/rescue.h \
	src/publish/run.h src/publish/source.c src/publish/stage.c src/publish/target.c \
	src/publish/tidy.c src/publish/traces.c src/publish/traces.h src/publish/trash.c \
	src/publish/turn.c src/publish/turn.h src/publish/verify.c src/publish/wanted_access.c \
	src/publish/writer.c \
	src/spelling/spelling.c src/spelling/spelling.h \
	src/store/access.c src/store/access.h src/store/clock.c src/store/clock.h src/store/dir.c \
	src/store/dir_acl.c src/store/dir_acl.h src/store/limits.h src/store/open.c \
	src/store/probe.c src/store/stamp.c src/store/stamp.h src/store/store.c src/store/store.h \
	src/store/trial.c src/store/unflushed.c src/store/unflushed.h \
	src/store/curl/http.c src/store/curl/http.h src/store/curl/http_reply.c \
	src/store/curl/link.c src/store/curl/link.h src/store/curl/link_pool.c \
	src/store/curl/link_pool.h src/store/curl/password.c src/store/curl/remote.c \
	src/store/curl/remote.h src/store/curl/tls.c src/store/curl/tls.h \
	src/store/ftp/address.c src/store/ftp/address.h src/store/ftp/calls.h \
	src/store/ftp/download.c src/store/ftp/encryption.c src/store/ftp/entry.c \
	src/store/ftp/entry.h src/store/ftp/exchange.c src/store/ftp/ftp.c src/store/ftp/list.c \
	src/store/ftp/login.c src/store/ftp/look.c src/store/ftp/pipeline.c src/store/ftp/reply.c \
	src/store/ftp/reply.h src/store/ftp/server.c src/store/ftp/session.c \
	src/store/ftp/session.h src/store/ftp/sockets.c src/store/ftp/upgrade.c \
	src/store/s3/address.c src/store/s3/address.h src/store/s3/call.c src/store/s3/call.h \
	src/store/s3/cleaner.c src/store/s3/cleaner.h src/store/s3/conditions.c \
	src/store/s3/copy.c src/store/s3/credentials.c src/store/s3/credentials.h \
	src/store/s3/ghosts.c src/store/s3/keyring.c src/store/s3/keyring.h src/store/s3/list.c \
	src/store/s3/list.h src/store/s3/multipart.c src/store/s3/operations.h \
	src/store/s3/payload.c src/store/s3/payload.h src/store/s3/placement.c \
	src/store/s3/placement.h src/store/s3/profile.c src/store/s3/profile.h src/store/s3/read.c \
	src/store/s3/remove.c src/store/s3/reply.c src/store/s3/reply.h src/store/s3/role.c \
	src/store/s3/role.h src/store/s3/s3.c src/store/s3/sign.c src/store/s3/sign.h \
	src/store/s3/trials.c src/store/s3/xml.c src/store/s3/xml.h \
	src/store/sftp/address.c src/store/sftp/address.h src/store/sftp/call.c \
	src/store/sftp/call.h src/store/sftp/connection.c src/store/sftp/connection.h \
	src/store/sftp/flush.c src/store/sftp/operations.h src/store/sftp/packet.c \
	src/store/sftp/packet.h src/store/sftp/pool.c src/store/sftp/pool.h src/store/sftp/read.c \
	src/store/sftp/reply.c src/store/sftp/sftp.c src/store/sftp/space.c src/store/sftp/ssh.c \
	src/store/sftp/ssh.h src/store/sftp/write.c \
	src/store/webdav/call.c src/store/webdav/call.h src/store/webdav/download.c \
	src/store/webdav/look.c src/store/webdav/multistatus.c src/store/webdav/multistatus.h \
	src/store/webdav/names.c src/store/webdav/operations.h src/store/webdav/spelling.c \
	src/store/webdav/spelling.h src/store/webdav/upload.c src/store/webdav/webdav.c \
	src/volume/catalog.c src/volume/catalog.h src/volume/checkup.c src/volume/checkup.h \
	src/volume/config.c src/volume/config.h src/volume/exporter.c src/volume/exporter.h \
	src/volume/guarantees.c src/volume/metrics.c src/volume/metrics.h src/volume/named.c \
	src/volume/nearest.c src/volume/nearest.h src/volume/status.c src/volume/volume.c \
	src/volume/volume.h

BUILT_SOURCES = journal/schema.inc src/cli/report.inc
CLEANFILES = $(BUILT_SOURCES)
AS_C_STRING = $(MKDIR_P) $(@D) && sed 's/["?\\]/\\&/g; s/.*/"&\\n"/'
journal/schema.inc: $(srcdir)/journal/schema.sql
	$(AM_V_GEN)$(AS_C_STRING) $< >$@
src/cli/report.inc: $(srcdir)/src/cli/report.html
	$(AM_V_GEN)$(AS_C_STRING) $< >$@

if HAVE_CMOCKA
TESTS = \
	tests/unit/test_ftp_address tests/unit/test_ftp_entry tests/unit/test_ftp_reply \
	tests/unit/test_plan tests/unit/test_s3_reply tests/unit/test_s3_request \
	tests/unit/test_s3_settings tests/unit/test_sftp_address tests/unit/test_webdav_listing
check_PROGRAMS = $(TESTS) tests/unit/store_contract tests/mount/stagefs-faulty
endif

# The same program, on a store that fails where the environment tells it to.
tests_mount_stagefs_faulty_SOURCES = src/cli/main.c tests/mount/faulty_store.c
tests_mount_stagefs_faulty_LDFLAGS = -Wl,--wrap=store_open

# These need clang and -fsanitize=fuzzer: see tools/fuzz.
EXTRA_PROGRAMS = \
	tests/fuzz/fuzz_batch tests/fuzz/fuzz_control tests/fuzz/fuzz_ftp_address \
	tests/fuzz/fuzz_ftp_entry tests/fuzz/fuzz_ftp_netrc tests/fuzz/fuzz_ftp_reply \
	tests/fuzz/fuzz_manifest tests/fuzz/fuzz_options tests/fuzz/fuzz_record \
	tests/fuzz/fuzz_s3_address tests/fuzz/fuzz_s3_credentials tests/fuzz/fuzz_s3_headers \
	tests/fuzz/fuzz_s3_xml tests/fuzz/fuzz_sftp_address tests/fuzz/fuzz_sftp_reply \
	tests/fuzz/fuzz_volumes tests/fuzz/fuzz_webdav_listing
fuzzers: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) AM_LDFLAGS=-fsanitize=fuzzer $(EXTRA_PROGRAMS)
.PHONY: fuzzers

EXTRA_DIST = README.md docs journal/schema.sql src/cli/report.html src/service \
	tests/compat tests/fuzz/seeds tests/mount tools

FILL_IN = sed 's|@bindir[@]|$(bindir)|g; s|@docdir[@]|$(docdir)|g'

# The pages are made from the program's own help.
nodist_man_MANS = stagefs.1 stagefs.conf.5
CLEANFILES += $(nodist_man_MANS)
$(nodist_man_MANS): stagefs$(EXEEXT) $(srcdir)/tools/fill-manual \
		$(srcdir)/docs/man/stagefs.1.in $(srcdir)/docs/man/stagefs.conf.5.in
	$(AM_V_GEN)$(srcdir)/tools/fill-manual ./stagefs$(EXEEXT) $(srcdir)/docs/man/$@.in >$@.new && \
		mv $@.new $@

# mount(8) looks for helpers only in /sbin. A private prefix leaves that alone.
HELPERS = mount.stagefs mount.fuse.stagefs umount.fuse.stagefs
FIND_HELPER_DIR = case '$(prefix)' in /usr | /usr/local) dir=/sbin ;; *) dir='$(sbindir)' ;; esac

install-exec-hook:
	$(FIND_HELPER_DIR); $(MKDIR_P) "$(DESTDIR)$$dir" && for name in $(HELPERS); do \
		ln -sf '$(bindir)/stagefs' "$(DESTDIR)$$dir/$$name" || exit 1; \
	done

# Files that get another name or the final paths when they are installed, as SOURCE:TARGET.
FILLED = \
	'$(srcdir)/src/service/system.service.in:$(prefix)/lib/systemd/system/stagefs@.service' \
	'$(srcdir)/src/service/user.service.in:$(datadir)/systemd/user/stagefs@.service' \
	'$(srcdir)/src/service/completion.bash:$(datadir)/bash-completion/completions/stagefs' \
	'$(srcdir)/src/service/completion.zsh:$(zshdir)/_stagefs' \
	'stagefs.1:$(mandir)/man1/stagefs.1'
zshdir = $(datadir)/zsh/site-functions

install-data-hook:
	for pair in $(FILLED); do \
		target="$(DESTDIR)$${pair#*:}" && $(MKDIR_P) "$${target%/*}" && \
		$(FILL_IN) "$${pair%%:*}" >"$$target" && chmod 644 "$$target" || exit 1; \
	done
	$(MKDIR_P) '$(DESTDIR)$(docdir)/docs'
	$(INSTALL_DATA) $(srcdir)/README.md '$(DESTDIR)$(docdir)'
	$(INSTALL_DATA) $(srcdir)/docs/*.md $(srcdir)/docs/*.svg '$(DESTDIR)$(docdir)/docs'

uninstall-local:
	$(FIND_HELPER_DIR); for name in $(HELPERS); do rm -f "$(DESTDIR)$$dir/$$name"; done
	for pair in $(FILLED); do rm -f "$(DESTDIR)$${pair#*:}"; done
	rm -f '$(DESTDIR)$(docdir)'/README.md '$(DESTDIR)$(docdir)'/docs/*.md '$(DESTDIR)$(docdir)'/docs/*.svg

# Mounts, so it needs FUSE. `make distcheck` runs it on what the tarball installs.
installcheck-local:
	tools='$(abs_srcdir)/tools' && cd / && STAGEFS='$(bindir)/stagefs' "$$tools/demo"

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -r {} +
