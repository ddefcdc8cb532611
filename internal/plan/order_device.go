package plan

import (
	"slices"

	"teardown.dev/teardown/internal/snapshot"
)

var devicesLast = &reason{text: "a device's Pods and claims before its driver", strength: byController}

// orderDevices keeps the driver of a dynamically allocated device running. Without it
// the kubelet cannot unprepare the device, so the Pod never stops, and its claim stays.
func orderDevices(v *view) (found orderings) {
	users := slices.Clone(v.ofKind(snapshot.ResourceClaim))
	claims := refs(users)
	for _, n := range v.workloads() {
		for _, ref := range v.workload(n).Needs {
			if ref.Kind == snapshot.ResourceClaim {
				users = append(users, n)
				claims = append(claims, ref)
			}
		}
	}
	if len(users) == 0 {
		return found
	}
	var drivers []string
	for _, claim := range claims {
		drivers = append(drivers, v.deviceDrivers(claim)...)
	}
	slices.Sort(drivers)
	users = distinct(users)
	found.before(devicesLast, users, withDependents(v.workloadsNaming(slices.Compact(drivers)...)))

	// Many a driver has its name compiled in, but each publishes its devices as ResourceSlices.
	published, err := v.Type(snapshot.ResourceSlice)
	if published == nil || err != nil {
		return found
	}
	grants, err := v.OwnGrants("")
	var publishers pairs
	v.addControllers(&publishers, &nodeSet{users}, slices.DeleteFunc(grants, func(g snapshot.Grant) bool {
		return !g.Names(published, "create", "update")
	}))
	found.beforeEach(devicesLast, &publishers)
	if snapshot.Failed(err) {
		// Every kubelet plugin registers in this folder.
		found.before(guessedDriver, users, withDependents(v.workloadsNaming("plugins_registry")))
	}
	return found
}

// deviceDrivers names the drivers of a claim's devices. A claim that cannot be read names none,
// which leaves finding its driver to the rights.
func (v *view) deviceDrivers(claim snapshot.Ref) []string {
	var body struct {
		Status struct {
			// DriverName is Kubernetes 1.30's field.
			DriverName string
			Allocation struct {
				Devices struct{ Results []struct{ Driver string } }
			}
		}
	}
	found, err := v.Decode(claim, &body)
	if !found || err != nil {
		return nil
	}
	drivers := []string{body.Status.DriverName}
	for _, result := range body.Status.Allocation.Devices.Results {
		drivers = append(drivers, result.Driver)
	}
	return drivers
}
