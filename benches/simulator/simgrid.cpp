// The SimGrid baseline for activities.rs: `simgrid actors|callbacks PROCESSORS CHAINS EACH`.
// Prints its CPU seconds, then the simulated time at which each chain finishes.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <vector>

#include <simgrid/s4u.hpp>

namespace s4u = simgrid::s4u;

static unsigned each;
static std::vector<s4u::Host*> hosts;
static std::vector<double> ends;

// The same formula as in activities.rs.
static double flops(unsigned chain, unsigned step) {
    return 500000 + (uint64_t(chain * each + step + 1) * 0x9e3779b97f4a7c15u >> 44);
}

// The usual way to write it: an actor for each chain.
static void start_actor(unsigned chain) {
    s4u::Actor::create("chain", hosts[chain % hosts.size()], [chain] {
        for (unsigned step = 0; step < each; step++) s4u::this_actor::execute(flops(chain, step));
        ends[chain] = s4u::Engine::get_clock();
    });
}

// Without actors and their context switches: each activity's completion starts the next.
static std::vector<unsigned> steps;

static void start_activity(unsigned chain) {
    static std::vector<s4u::ExecPtr> alive(2 * ends.size());
    auto activity = s4u::Exec::init()->set_flops_amount(flops(chain, steps[chain]));
    activity->set_data(&steps[chain]);
    activity->set_host(hosts[chain % hosts.size()])->start();
    alive[2 * chain + steps[chain] % 2] = activity;
}

static void end_activity(const s4u::Activity& activity) {
    const unsigned chain = activity.get_data<unsigned>() - steps.data();
    ends[chain] = s4u::Engine::get_clock();
    if (++steps[chain] < each) start_activity(chain);
}

int main(int argc, char** argv) {
    if (argc != 5) return 2;
    const bool actors = std::string(argv[1]) == "actors";
    const unsigned processors = atoi(argv[2]), chains = atoi(argv[3]);
    each = atoi(argv[4]);
    ends.resize(chains);
    steps.resize(chains);

    const clock_t start = clock();
    s4u::Engine engine(&argc, argv);
    auto* zone = s4u::create_full_zone("card");
    for (unsigned i = 0; i < processors; i++) hosts.push_back(zone->create_host(std::to_string(i), 1e9)->seal());
    zone->seal();
    if (!actors) s4u::Activity::on_completion_cb(end_activity);
    for (unsigned chain = 0; chain < chains; chain++) actors ? start_actor(chain) : start_activity(chain);
    engine.run();

    printf("%.6f\n", double(clock() - start) / CLOCKS_PER_SEC);
    for (double end : ends) printf("%.9f\n", end);
    fflush(stdout);
    _Exit(0);
}
