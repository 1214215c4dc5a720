from batchinference.finalize.publishing import finalize
from batchinference.protocol.stage import run_stage

run_stage(finalize)
