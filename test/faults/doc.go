// Package faults tests teardown's promises while things go wrong. It holds only
// tests, which run on Linux.
//
// A trial is one seeded random job. Its scene puts objects in a real cluster,
// and knows from a model of its own which must go and which must stay. A host,
// teardownd or the command, runs the job as a real process behind a proxy. The
// proxy injects faults, and kills the process just before or just after a change
// reaches the API server, so the product needs no crash hooks. The audit then
// holds the job's report against the cluster and the API server's log.
//
//	scene_test.go    what a job is asked to do, and what must come of it
//	trial_test.go    one job, from its scene to its evidence
//	host_test.go     teardownd and the command, restarted until the job ends
//	store_test.go    where teardownd keeps its jobs
//	fuse_test.go     when a process is killed
//	promise_test.go  the audit
//
// A seed fixes a trial's objects and its choice of faults, but not their timing:
//
//	go test ./test/faults -run TestKills -seed 7
package faults
