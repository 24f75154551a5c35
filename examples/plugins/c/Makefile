# Builds libuct_seqpacket_c.so. It needs Ucxide's header, and nothing to link with.

UCT_INCLUDE ?= ../../../uct/include
CFLAGS ?= -O2 -Wall -Wextra

libuct_seqpacket_c.so: seqpacket.c $(UCT_INCLUDE)/uct.h
	$(CC) -std=c11 $(CFLAGS) -shared -fPIC -I$(UCT_INCLUDE) -o $@ seqpacket.c
