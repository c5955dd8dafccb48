"""Will upstream run this job as written?"""

from verlc.lint.checks import check as check  # forwarded
