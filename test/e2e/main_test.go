package e2e

import (
	"testing"

	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// shared is the cluster of every test that needs none of its own.
var shared *testcluster.Cluster

func TestMain(m *testing.M) {
	suite.Main(m, 6, func(s *suite.Suite) (err error) {
		s.CheckLeaks()
		s.Cleanup(stopControllers)
		shared, err = s.StartCluster(testcluster.Options{Audit: true})
		return err
	})
}
