// An exception passes through three calls, five times over.
#include <cstdio>
#include <stdexcept>

namespace shop {
struct Cart {
    __attribute__((noipa)) int add(int depth) {
        if (depth == 0) throw std::runtime_error("as planned");
        int added = depth < 0 ? 0 : add(depth - 1);
        asm volatile("" : "+r"(added));
        return added + 1;
    }
};

__attribute__((noipa)) int checkout(int depth) {
    try {
        return Cart().add(depth);
    } catch (const std::exception &) {
        return 42;
    }
}
}  // namespace shop

int main() {
    int sum = 0;
    for (int i = 0; i < 5; i++) sum += shop::checkout(2);
    std::printf("sum=%d\n", sum + shop::checkout(-1));
}
