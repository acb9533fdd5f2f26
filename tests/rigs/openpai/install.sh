# The stand-in validates against OpenPAI's published API: see training_services/openpai/README.md.
TRIALYARD_TEST_CRDS=$(realpath -e "${TRIALYARD_TEST_CRDS:-../shared/api-specs}")
export TRIALYARD_TEST_CRDS
