AM_CPPFLAGS = -D_GNU_SOURCE -DFUSE_USE_VERSION=312 -I$(srcdir)/src -I$(srcdir) $(DEPS_CFLAGS)
AM_CFLAGS = -std=gnu17 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes $(WERROR)
LDADD = libstagefs.a $(DEPS_LIBS)

noinst_LIBRARIES = libstagefs.a
libstagefs_a_SOURCES = \
	src/base/clock.c src/base/digest.c src/base/error.c src/base/io.c src/base/log.c \
	src/base/path.c src/base/pool.c src/base/text.c \
	src/store/dir.c src/store/open.c src/store/probe.c src/store/store.c
check_PROGRAMS =
TESTS =
include src/store/ftp/files.am
include src/store/s3/files.am
