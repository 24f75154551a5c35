/* Built as a library, this stands in for Ucxide's libucp. Built with -DCLIENT, it is a program
 * that calls whichever ucp_init it was given. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef CLIENT
int main(void)
{
    int (*init)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "ucp_init");
    return init ? init() : 9;
}
#else
int ucp_init(void)
{
    const char *mark = getenv("UCXIDE_RUN_MARK");
    return mark && write(open(mark, O_WRONLY | O_APPEND | O_NOFOLLOW), ".", 1) == 1 ? 0 : 8;
}
#endif
