// Package executor decides what a job does next. It is a state machine with no I/O and no clock:
// [Step] takes an event and the time, changes the [State], and returns effects. Package driver
// performs the effects, and feeds their answers back as events.
//
// A job is a list of items in an order. An item is an object to delete, a preparation such as
// stopping a manager, or a Helm hook. Each has one phase, and phase.go has the legal transitions.
// An object that meets no trouble takes this way:
//
//	WAITING    order.go    until all that precedes it is gone
//	CHECKING   checks.go   until its dry runs and its scan are fresh
//	QUEUED     lanes.go    until the intent to delete it is stored, and a request is free
//	SENDING    delete.go   until its DELETE is answered; onDeleteAnswered handles conflicts and errors
//	AWAITED    observe.go  until a watch or a read shows it gone; at its deadline, outcome.go decides
//	DELETED
//
// The other files each have one concern:
//
//	step.go, effect.go, timer.go, journal.go   what goes in and out
//	start.go, conclude.go, close.go            the stages of the job itself
//	read.go, watch.go                          reading and watching the cluster
//	freshness.go, dry_run.go, container.go     the checks before a DELETE
//	verification.go                            the final verification
//	keep.go, detach.go                         keeping an object, and saving it from a cascade
//	straggler.go                               objects that are made during the job
//	left.go                                    objects that are left to Kubernetes
//	preparation.go, manager_*.go, hook*.go     what is not a plain deletion
//	diagnosis.go, problems.go                  saying why an object is stuck
//
// A request names the method that takes its answer. Most are wrapped in ifCurrent, which drops
// the answer if the item has entered another phase meanwhile.
//
// Nothing changes in the cluster before the intent is stored, so a job that is killed at any
// point resumes from its stored steps alone. docs/architecture.md follows one job from end to end.
package executor
