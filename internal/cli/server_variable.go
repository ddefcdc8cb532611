package cli

import (
	"os"

	"teardown.dev/teardown/internal/embedded"
)

// serverVariable is the default of --server.
const serverVariable = "TEARDOWN_SERVER"

// useServerVariable takes the server from the environment, unless --server is given.
func (c *connectionFlags) useServerVariable() error {
	server, isSet := os.LookupEnv(serverVariable)
	if !isSet || c.set.Changed("server") {
		return nil
	}
	// A pipeline's missing setting arrives as an empty variable. Its job must not
	// fall back to whatever kubeconfig the runner has.
	if server == "" {
		return badInput("%s is empty: set it to teardownd's HOST:PORT, or unset it to use the kubeconfig",
			serverVariable)
	}
	c.server = server
	c.serverFromVariable = true
	return nil
}

// serverSource says what named the server, for an error.
func (c *connectionFlags) serverSource() string {
	if c.serverFromVariable {
		return serverVariable
	}
	return "--server"
}

// serverConflict is the error for input that contradicts the use of teardownd.
func (c *connectionFlags) serverConflict(input, reason string) error {
	advice := ""
	if c.serverFromVariable {
		advice = "\nTo do without teardownd, unset " + serverVariable + "."
	}
	return badInput("%s does not work with %s: %s%s", input, c.serverSource(), reason, advice)
}

// clusterIsAmbiguous reports whether --cluster could mean a cluster in the kubeconfig
// as well as one of teardownd's. A flag that only teardownd takes settles the matter.
func (c *connectionFlags) clusterIsAmbiguous() bool {
	if !c.serverFromVariable || c.sendKubeconfigToken || !c.set.Changed("cluster") {
		return false
	}
	kubeconfig, err := c.kube.ToRawKubeConfigLoader().RawConfig()
	return err == nil && kubeconfig.Clusters[c.serverCluster()] != nil
}

// rejectLocalJobs fails if TEARDOWN_SERVER would send the ID of a job on this machine
// to teardownd, where the same ID may belong to a job that deletes something else.
func (a *app) rejectLocalJobs(ids ...string) error {
	if !a.connection.serverFromVariable {
		return nil
	}
	home, err := embedded.FindHome(a.log())
	if err != nil {
		// A runner with no home folder has no jobs.
		return nil
	}
	for _, id := range ids {
		if _, err := home.Origin(id); err == nil {
			return a.connection.serverConflict("job "+id,
				"this machine has a job with that ID; to mean teardownd's, add"+flagText("server", a.connection.server))
		}
	}
	return nil
}
