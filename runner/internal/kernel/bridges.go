package kernel

import "slices"

// BridgingModules returns the GuestModules, and those with which a guest joins the services of a Compose task.
func (k *Kernel) BridgingModules() ([]File, error) {
	return k.Modules(slices.Concat(GuestModules, []string{"veth", "bridge"})...)
}
