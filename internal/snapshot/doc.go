// Package snapshot is teardown's picture of a cluster. It does no I/O.
//
// Planning and diagnosis are pure functions of a Snapshot. They cannot know
// beforehand what they must read, so a Snapshot notes each question that it
// cannot answer yet. Fill runs such a function, has those reads made side by
// side, and runs it again, until nothing is missing. A rule thus gets its facts
// just by asking for them, and a job pays only for the rules that apply to it.
package snapshot
