"""Will upstream run this job as written?"""
