package plan

import (
	"slices"

	"teardown.dev/teardown/internal/snapshot"
)

// orderDevices keeps the driver of a dynamically allocated device running. Without it
// the kubelet cannot unprepare the device, so the Pod never stops, and its claim stays.
func (b *builder) orderDevices() {
	users := slices.Clone(b.of(snapshot.ResourceClaim))
	claims := refs(users)
	for _, n := range b.workloads() {
		for _, ref := range b.workload(n).Needs {
			if ref.Kind == snapshot.ResourceClaim {
				users, claims = append(users, n), append(claims, ref)
			}
		}
	}
	if len(users) == 0 {
		return
	}
	var drivers []string
	for _, claim := range claims {
		drivers = append(drivers, b.deviceDrivers(claim)...)
	}
	slices.Sort(drivers)
	users = distinct(users)
	b.before(devicesLast, users, withDependents(b.workloadsNaming(slices.Compact(drivers)...)))

	// Many a driver has its name compiled in, but each publishes its devices as ResourceSlices.
	published, err := b.Type(snapshot.ResourceSlice)
	if published == nil || err != nil {
		return
	}
	grants, err := b.OwnGrants("")
	var publishers pairs
	b.controllers(&publishers, &side{users}, slices.DeleteFunc(grants, func(g snapshot.Grant) bool {
		return !g.Names(published, "create", "update")
	}))
	b.beforeEach(devicesLast, &publishers)
	if snapshot.Failed(err) {
		// Every kubelet plugin registers in this folder.
		b.before(guessedDriver, users, withDependents(b.workloadsNaming("plugins_registry")))
	}
}

// deviceDrivers names the drivers of a claim's devices. A claim that cannot be read names none,
// which leaves finding its driver to the rights.
func (b *builder) deviceDrivers(claim snapshot.Ref) []string {
	var body struct {
		Status struct {
			// DriverName is Kubernetes 1.30's field.
			DriverName string
			Allocation struct {
				Devices struct{ Results []struct{ Driver string } }
			}
		}
	}
	found, err := b.Decode(claim, &body)
	if !found || err != nil {
		return nil
	}
	drivers := []string{body.Status.DriverName}
	for _, result := range body.Status.Allocation.Devices.Results {
		drivers = append(drivers, result.Driver)
	}
	return drivers
}
