package main

// A plain "go install" turns cgo on where there is a C compiler, and the guest must still run in
// images that have another libc, or none. It looks up no names, so it replaces the functions for
// that, which would load the image's libraries and which the linker warns of.

/*
#cgo LDFLAGS: -static
#cgo CFLAGS: -w

enum { unsupported = 38, lookup_failed = -4 };

int getaddrinfo() { return lookup_failed; }
void freeaddrinfo() {}
int getgrouplist() { return -1; }
int getgrgid_r() { return unsupported; }
int getgrnam_r() { return unsupported; }
int getpwnam_r() { return unsupported; }
int getpwuid_r() { return unsupported; }
*/
import "C"
