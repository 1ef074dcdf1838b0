from .coverage import Coverage as Coverage
from .outcome import Outcome as Outcome
from .suite import Suite as Suite
from .tester import PolicyTester as PolicyTester
