AM_CPPFLAGS = -D_GNU_SOURCE -DFUSE_USE_VERSION=312 -Isrc -I$(srcdir)/src -I$(srcdir) $(DEPS_CFLAGS)
AM_CFLAGS = -std=gnu17 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	$(WERROR)
ARFLAGS = cr
LDADD = libstagefs.a $(DEPS_LIBS) $(CMOCKA_LIBS)

bin_PROGRAMS = stagefs
stagefs_SOURCES = src/cli/main.c
stagefs_LDADD = libstagefs.a $(DEPS_LIBS)

noinst_LIBRARIES = libstagefs.a
include $(srcdir)/src/sources.am

JOURNAL_SQL = \
	journal/export.sql journal/from_format_1.sql journal/import.sql journal/invariants.sql \
	journal/schema.sql
BUILT_SOURCES = $(JOURNAL_SQL:.sql=.inc) src/cli/report.inc
CLEANFILES = $(BUILT_SOURCES)
AS_C_STRING = $(MKDIR_P) $(@D) && sed 's/["?\\]/\\&/g; s/.*/"&\\n"/'
.sql.inc:
	$(AM_V_GEN)$(AS_C_STRING) $< >$@
src/cli/report.inc: $(srcdir)/src/cli/report.html
	$(AM_V_GEN)$(AS_C_STRING) $< >$@

if HAVE_CMOCKA
TESTS = \
	tests/core/test_core tests/core/test_memory_store \
	tests/unit/test_azure_reply tests/unit/test_azure_request \
	tests/unit/test_direct \
	tests/unit/test_error tests/unit/test_io tests/unit/test_listing tests/unit/test_packed_text \
	tests/unit/test_ftp_address tests/unit/test_ftp_entry tests/unit/test_ftp_reply \
	tests/unit/test_invariants tests/unit/test_journal \
	tests/unit/test_log_reader tests/unit/test_logins tests/unit/test_migration tests/unit/test_pool \
	tests/unit/test_marker tests/unit/test_plan tests/unit/test_publish tests/unit/test_s3_reply tests/unit/test_s3_request \
	tests/unit/test_s3_settings tests/unit/test_sftp_address tests/unit/test_webdav_listing \
	tests/unit/test_redo tests/unit/test_shares tests/unit/test_tree
check_PROGRAMS = $(TESTS) tests/unit/store_contract tests/mount/stagefs-faulty
endif

tests_unit_test_journal_LDFLAGS = -Wl,--wrap=sqlite3_step
tests_unit_test_migration_CPPFLAGS = $(AM_CPPFLAGS) -DCOMPAT='"$(abs_srcdir)/tests/compat"'

include $(srcdir)/tests/core/core.am

tests_unit_test_direct_SOURCES = tests/unit/test_direct.c $(DIRECT)
tests_unit_test_log_reader_SOURCES = tests/unit/test_log_reader.c $(MEMORY_STORE)

# The same program, on a store that fails where the environment tells it to.
tests_mount_stagefs_faulty_SOURCES = src/cli/main.c tests/mount/faulty_store.c \
	tests/mount/held_commits.c tests/mount/slow_locks.c $(FAULT_FILTER)
tests_mount_stagefs_faulty_LDFLAGS = -Wl,--wrap=store_open,--wrap=blocking_watch,--wrap=blocking_lock \
	-Wl,--wrap=io_read_at,--wrap=io_write_at,--wrap=schedule_next

# These need clang and -fsanitize=fuzzer: see tools/fuzz.
EXTRA_PROGRAMS = \
	tests/fuzz/fuzz_azure_address tests/fuzz/fuzz_azure_reply \
	tests/fuzz/fuzz_batch tests/fuzz/fuzz_control tests/fuzz/fuzz_ftp_address \
	tests/fuzz/fuzz_ftp_entry tests/fuzz/fuzz_ftp_netrc tests/fuzz/fuzz_ftp_reply \
	tests/fuzz/fuzz_manifest tests/fuzz/fuzz_options tests/fuzz/fuzz_record \
	tests/fuzz/fuzz_s3_address tests/fuzz/fuzz_s3_credentials tests/fuzz/fuzz_s3_headers \
	tests/fuzz/fuzz_s3_xml tests/fuzz/fuzz_sftp_address tests/fuzz/fuzz_sftp_reply \
	tests/fuzz/fuzz_volumes tests/fuzz/fuzz_webdav_listing
fuzzers: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) AM_LDFLAGS=-fsanitize=fuzzer $(EXTRA_PROGRAMS)
.PHONY: fuzzers

EXTRA_DIST = README.md docs $(JOURNAL_SQL) src/cli/report.html \
	src/service tests/unit/journals.h tests/compat tests/fuzz/seeds tests/mount tools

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
	'$(srcdir)/src/service/inbox.service.in:$(prefix)/lib/systemd/system/stagefs-inbox@.service' \
	'$(srcdir)/src/service/inbox.service.in:$(datadir)/systemd/user/stagefs-inbox@.service' \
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
