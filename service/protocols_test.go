package service_test

import (
	"github.com/reprise/reprise/service"
	"github.com/reprise/reprise/service/openenv"
	"github.com/reprise/reprise/service/sandboxfusion"
)

// The protocols import the service, so its own tests cannot import them.
func init() {
	service.ProtocolsUnderTest = []service.Protocol{sandboxfusion.Register, openenv.Register}
}
