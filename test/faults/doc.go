// Package faults tests teardown's promises while things go wrong. It holds only
// tests, which run on Linux.
//
// A scenario is one seeded random job. Its fixture puts objects in a real cluster,
// and knows from a model of its own which must go and which must stay. A host,
// teardownd or the command, runs the job as a real process behind a proxy. The
// proxy injects faults, and kills the process just before or just after a change
// reaches the API server, so the product needs no crash hooks. The job's report
// is then compared with the cluster and the API server's audit log.
//
//	fixture_test.go   what a job is asked to do, and what must come of it
//	scenario_test.go  one job, from its fixture to its evidence
//	host_test.go      teardownd and the command, restarted until the job ends
//	store_test.go     where teardownd keeps its jobs
//	killer_test.go    when a process is killed
//	network_test.go   the faults that the proxy injects
//	promise_test.go   the checks of the evidence
//
// A seed fixes a scenario's objects and its choice of faults, but not their timing:
//
//	go test ./test/faults -run TestKills -seed 7
package faults
