package plan

import (
	"teardown.dev/teardown/internal/finding"
)

// findingRules are all the refusals and warnings that only read the plan.
// To add one, write its function and list it here.
var findingRules = []func(*view) finding.List{
	refuseProtected,
	refuseContents,
	refuseActingForAwaited,
	refuseKeptAlone,
	refuseKeptBehindUncertainOwner,
	refuseInUse,
	refuseSelf,
	refuseTooMany,
	warnUnmatched,
	warnWillReturn,
	warnHooksSkipped,
	warnLosesDependency,
	warnLosesController,
	warnMarkersIgnored,
	warnOrphanHidesDetaching,
	warnDeadWebhooks,
	warnUninspected,
}
