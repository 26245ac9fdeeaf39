AC_PREREQ([2.69])
AC_INIT([stagefs], [0.1.0])
AC_CONFIG_SRCDIR([src/store/store.h])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_SYS_LARGEFILE

m4_ifndef([PKG_PROG_PKG_CONFIG],
  [m4_fatal([the pkg-config macros are missing: install the package pkg-config])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([install the package pkg-config])])

dnl NEED(VARIABLE, MODULE, DEBIAN PACKAGE): collects what is missing, to name it all at once.
AC_DEFUN([NEED], [PKG_CHECK_MODULES([$1], [$2],
  [DEPS_CFLAGS="$DEPS_CFLAGS $[]$1[]_CFLAGS" DEPS_LIBS="$DEPS_LIBS $[]$1[]_LIBS"],
  [missing="$missing $3"])])
NEED([FUSE], [fuse3 >= 3.12], [libfuse3-dev])
NEED([SQLITE], [sqlite3 >= 3.37], [libsqlite3-dev])
NEED([CRYPTO], [libssl >= 3.0 libcrypto >= 3.0], [libssl-dev])
NEED([CURL], [libcurl >= 7.85], [libcurl4-openssl-dev])
NEED([GLIB], [glib-2.0 >= 2.70], [libglib2.0-dev])
NEED([JANSSON], [jansson >= 2.14], [libjansson-dev])
NEED([EXPAT], [expat], [libexpat1-dev])
NEED([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])
NEED([INIH], [inih], [libinih-dev])
NEED([MOUNT], [mount], [libmount-dev])
NEED([MICROHTTPD], [libmicrohttpd >= 0.9.71], [libmicrohttpd-dev])
NEED([SYSTEMD], [libsystemd], [libsystemd-dev])
NEED([ZSTD], [libzstd], [libzstd-dev])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([libraries are missing. On Debian: apt-get install$missing])])
dnl Debian's inih can take lines of more than 200 bytes.
AC_CHECK_DECLS([ini_max_line], [], [], [[#include <ini.h>]])
dnl Where it has them, xxHash chooses the processor's widest instructions at run time.
AC_CHECK_LIB([xxhash], [XXH3_64bits_update_dispatch], [AC_CHECK_HEADERS([xxh_x86dispatch.h])])
AC_SUBST([DEPS_CFLAGS])
AC_SUBST([DEPS_LIBS])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes],
  [AC_MSG_WARN([make check needs the package libcmocka-dev])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
