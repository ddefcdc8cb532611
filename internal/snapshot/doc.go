// Package snapshot is teardown's picture of a cluster. It does no I/O.
//
// Planning and diagnosis are pure functions of a Snapshot. They cannot know
// beforehand what they must read, so when they call a method such as Get or List for
// data that is missing, the Snapshot records the read and returns ErrPending. Fill runs
// such a function, has the recorded reads made in parallel, and runs it again, until
// nothing is missing. A job therefore reads only what the rules that apply to it need.
package snapshot
