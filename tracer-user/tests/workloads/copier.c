// copier FROM TO: copies a file through a private, read-only mapping, as git and linkers read theirs.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int from = open(argv[1], O_RDONLY), to = open(argv[2], O_WRONLY | O_CREAT | O_TRUNC, 0644);
  off_t size = lseek(from, 0, SEEK_END);
  void *bytes = mmap(0, size, PROT_READ, MAP_PRIVATE, from, 0);
  return bytes == MAP_FAILED || write(to, bytes, size) != size;
}
