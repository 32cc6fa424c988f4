package gvisor

// LosesNetworks marks the Backend as a runner.NetworkLoser. A restore gives each network namespace a new stack
// with only a loopback interface, and moves the sockets of all of them into the first.
func (*Backend) LosesNetworks() {}
