package cli

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// releaseTool is Helm or kapp. Each has variables of its own that say where it looks
// for a release, and as which user.
type releaseTool struct {
	// noun is what the tool's releases are called, for an error.
	noun string
	// release returns the target if it is one of the tool's, and otherwise nil.
	release           func(*v1.Target) *v1.ReleaseTarget
	namespaceVariable string
	flagVariables     []flagVariable
	// checkOtherVariables fails if a variable for which there is no flag cannot be honoured.
	checkOtherVariables func(*connectionFlags) error
}

// flagVariable is a tool's variable that does what one of our flags does.
type flagVariable struct {
	name string
	flag string
	// alsoReplacedBy lists the other flags that make the same choice.
	alsoReplacedBy []string
}

// values reads the variable as its tool does, and returns a value for each use of its flag.
// An empty variable counts as unset: `helm env` prints those that are unset that way.
func (v flagVariable) values() []string {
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

// releases returns the spec's targets that are the tool's.
func (t releaseTool) releases(spec *v1.Spec) []*v1.ReleaseTarget {
	var releases []*v1.ReleaseTarget
	for _, target := range spec.GetTargets() {
		if release := t.release(target); release != nil {
			releases = append(releases, release)
		}
	}
	return releases
}

// useToolVariables makes a job look for its releases where their tool would, and as
// the same user. A variable that cannot be honoured is an error, since ignoring it
// could delete a namesake of the release that was meant.
func (c *connectionFlags) useToolVariables(spec *v1.Spec) error {
	if err := c.useVariablesOf(helm, spec); err != nil {
		return err
	}
	return c.useVariablesOf(kapp, spec)
}

func (c *connectionFlags) useVariablesOf(tool releaseTool, spec *v1.Spec) error {
	releases := tool.releases(spec)
	if len(releases) == 0 {
		return nil
	}
	hasOtherTargets := len(releases) < len(spec.GetTargets())
	for _, variable := range tool.flagVariables {
		if err := c.useFlagVariable(tool, variable, hasOtherTargets); err != nil {
			return err
		}
	}
	if err := tool.checkOtherVariables(c); err != nil {
		return err
	}
	needsNamespace := slices.ContainsFunc(releases, func(r *v1.ReleaseTarget) bool { return r.GetNamespace() == "" })
	if !needsNamespace || spec.GetNamespace() != "" {
		return nil
	}
	return c.useNamespaceVariable(tool, hasOtherTargets)
}

// useFlagVariable sets the variable's flag, so that the job remembers the choice
// and suggested commands repeat it.
func (c *connectionFlags) useFlagVariable(tool releaseTool, v flagVariable, hasOtherTargets bool) error {
	values := v.values()
	if len(values) == 0 || c.set.Changed(v.flag) || c.firstGiven(v.alsoReplacedBy...) != "" {
		return nil
	}
	if c.remote() {
		return c.variableServerConflict(v.name)
	}
	if hasOtherTargets {
		// Leave the flag unset, or it would replace the other tool's variable.
		if v.flag == "context" && c.isCurrentContext(values[0]) {
			return nil
		}
		return tool.mixedTargetsError(v.name, "--"+v.flag)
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

// useNamespaceVariable makes the tool's namespace the default one. Unlike -n, it does
// not forbid a manifest to name another.
func (c *connectionFlags) useNamespaceVariable(tool releaseTool, hasOtherTargets bool) error {
	namespace := os.Getenv(tool.namespaceVariable)
	if namespace == "" || c.set.Changed("namespace") {
		return nil
	}
	if hasOtherTargets {
		usual, _, err := c.namespace()
		if err != nil {
			return err
		}
		if usual != namespace {
			return tool.mixedTargetsError(tool.namespaceVariable, "-n")
		}
	}
	c.toolNamespace = namespace
	return nil
}

func (c *connectionFlags) variableServerConflict(variable string) error {
	return c.serverConflict(variable,
		"teardownd uses its own cluster, as the token's user; to use teardownd, unset "+variable)
}

// mixedTargetsError is for a job in which the tool would follow a variable for some
// targets, and kubectl would ignore it for the rest.
func (t releaseTool) mixedTargetsError(variable, flag string) error {
	return badInput("%s is for %s, but this job has other targets too; "+
		"give %s to choose for all of them, or unset the variable", variable, t.noun, flag)
}
