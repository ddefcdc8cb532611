// Package e2e tests teardownd against a real control plane. Each test submits
// jobs as a user would, and then asserts the state of the cluster.
//
// Each test has a world (see world_test.go): its own teardownd, namespace and API group.
//
// A name such as F12 is a test's number in the catalogue of docs/guarantees.md.
package e2e
