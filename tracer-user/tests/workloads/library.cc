// Goes through streams, containers and exceptions on two threads, for ever.
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <thread>

static void work() {
    for (unsigned seed = 0;; seed++) {
        std::map<std::string, double> numbers;
        for (unsigned i = 0; i < 20; i++) {
            std::stringstream text;
            text << (seed + i) * 0.37;
            text >> numbers[text.str()];
        }
        try {
            numbers.at("none");
        } catch (const std::out_of_range &) {
        }
    }
}

int main() {
    std::thread other(work);
    std::cout << "ready=1" << std::endl;
    work();
}
