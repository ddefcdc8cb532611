// Package simulation runs the real planner and executor against a small model of the API server,
// its garbage collector and its controllers, in simulated time. It has only tests.
//
// A seed fixes everything: the objects, each delay, the answers that are lost, the errors, what users
// do meanwhile, and where the process crashes. The promises are checked during each run and after it.
// A failure prints its seed and all that happened, and replays exactly:
//
//	go test ./test/simulation -seed 7 -seeds 1
//
// The model has owners, finalizers, Namespaces, a ReplicaSet controller, RBAC and admission. It has
// no managers, hooks or CRDs. It adds to the suites on a real control plane, and replaces none.
package simulation
