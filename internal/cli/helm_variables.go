package cli

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// helmVariable is one of Helm's variables that does what one of our flags does.
type helmVariable struct {
	name string
	flag string
	// alsoReplacedBy lists the other flags that make the same choice.
	alsoReplacedBy []string
}

// helmVariables follows Helm's pkg/cli/environment.go. HELM_NAMESPACE,
// HELM_KUBEAPISERVER and HELM_DRIVER have functions of their own.
var helmVariables = []helmVariable{
	{name: "HELM_KUBECONTEXT", flag: "context"},
	{
		name: "HELM_KUBETOKEN", flag: "token",
		alsoReplacedBy: []string{"token-file", "client-certificate", "user", "send-kubeconfig-token"},
	},
	{name: "HELM_KUBEASUSER", flag: "as"},
	{name: "HELM_KUBEASGROUPS", flag: "as-group"},
	{name: "HELM_KUBECAFILE", flag: "certificate-authority"},
	{name: "HELM_KUBETLS_SERVER_NAME", flag: "tls-server-name"},
	{name: "HELM_KUBEINSECURE_SKIP_TLS_VERIFY", flag: "insecure-skip-tls-verify"},
}

// values reads the variable as Helm does, and returns a value for each use of its flag.
// An empty variable counts as unset: `helm env` prints those that are unset that way.
func (v helmVariable) values() []string {
	value := os.Getenv(v.name)
	switch v.flag {
	case "as-group":
		return strings.FieldsFunc(strings.Trim(value, ", "), func(r rune) bool { return r == ',' })
	case "insecure-skip-tls-verify":
		insecure, err := strconv.ParseBool(value)
		if err != nil || !insecure {
			return nil
		}
	}
	if value == "" {
		return nil
	}
	return []string{value}
}

// helmReleases returns the spec's targets that are Helm releases.
func helmReleases(spec *v1.Spec) []*v1.ReleaseTarget {
	var releases []*v1.ReleaseTarget
	for _, target := range spec.GetTargets() {
		if target.GetHelmRelease() != nil {
			releases = append(releases, target.GetHelmRelease())
		}
	}
	return releases
}

// useHelmVariables makes a job look for its Helm releases where Helm would, and as
// the same user. A variable that cannot be honoured is an error, since ignoring it
// could delete a namesake of the release that was meant.
func (c *connectionFlags) useHelmVariables(spec *v1.Spec) error {
	releases := helmReleases(spec)
	if len(releases) == 0 {
		return nil
	}
	hasOtherTargets := len(releases) < len(spec.GetTargets())
	for _, variable := range helmVariables {
		if err := c.useHelmVariable(variable, hasOtherTargets); err != nil {
			return err
		}
	}
	if err := c.checkHelmAPIServer(); err != nil {
		return err
	}
	if _, err := helmRecordKind(); err != nil {
		return err
	}
	needsNamespace := slices.ContainsFunc(releases, func(r *v1.ReleaseTarget) bool { return r.GetNamespace() == "" })
	if !needsNamespace || spec.GetNamespace() != "" {
		return nil
	}
	return c.useHelmNamespace(hasOtherTargets)
}

// useHelmVariable sets the variable's flag, so that the job remembers the choice
// and suggested commands repeat it.
func (c *connectionFlags) useHelmVariable(v helmVariable, hasOtherTargets bool) error {
	values := v.values()
	if len(values) == 0 || c.set.Changed(v.flag) || c.given(v.alsoReplacedBy...) != "" {
		return nil
	}
	if c.remote() {
		return c.helmServerConflict(v.name)
	}
	changesNothing := v.flag == "context" && c.isCurrentContext(values[0])
	if hasOtherTargets && !changesNothing {
		return mixedTargetsError(v.name, "--"+v.flag)
	}
	for _, value := range values {
		if err := c.set.Set(v.flag, value); err != nil {
			return fmt.Errorf("using %s: %w", v.name, err)
		}
	}
	return nil
}

func (c *connectionFlags) isCurrentContext(name string) bool {
	kubeconfig, err := c.kube.ToRawKubeConfigLoader().RawConfig()
	return err == nil && kubeconfig.CurrentContext == name
}

// useHelmNamespace makes HELM_NAMESPACE the default namespace. Unlike -n, it does
// not forbid a manifest to name another.
func (c *connectionFlags) useHelmNamespace(hasOtherTargets bool) error {
	namespace := os.Getenv("HELM_NAMESPACE")
	if namespace == "" || c.set.Changed("namespace") {
		return nil
	}
	if hasOtherTargets {
		usual, _, err := c.namespace()
		if err != nil {
			return err
		}
		if usual != namespace {
			return mixedTargetsError("HELM_NAMESPACE", "-n")
		}
	}
	c.helmNamespace = namespace
	return nil
}

// checkHelmAPIServer accepts only the address that the kubeconfig leads to anyway.
// A job finds its cluster again through the kubeconfig, so it cannot use another.
func (c *connectionFlags) checkHelmAPIServer() error {
	address := os.Getenv("HELM_KUBEAPISERVER")
	if address == "" {
		return nil
	}
	if c.remote() {
		return c.helmServerConflict("HELM_KUBEAPISERVER")
	}
	const advice = "choose a context for that cluster with --context or --kubeconfig, or unset the variable"
	config, err := c.kube.ToRawKubeConfigLoader().ClientConfig()
	if err != nil {
		return badInput("HELM_KUBEAPISERVER is %s, but the kubeconfig cannot be used (%v); %s", address, err, advice)
	}
	if strings.TrimSuffix(config.Host, "/") != strings.TrimSuffix(address, "/") {
		return badInput("HELM_KUBEAPISERVER is %s, but the kubeconfig points at %s; %s", address, config.Host, advice)
	}
	return nil
}

func (c *connectionFlags) helmServerConflict(variable string) error {
	return c.serverConflict(variable, "teardownd uses its own cluster, as the token's user; to use it, unset "+variable)
}

// mixedTargetsError is for a job in which Helm would follow a variable for some
// targets, and kubectl would ignore it for the rest.
func mixedTargetsError(variable, flag string) error {
	return badInput("%s is for Helm releases, but this job has other targets too; "+
		"give %s to choose for all of them, or unset the variable", variable, flag)
}
