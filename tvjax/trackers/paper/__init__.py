"""The methods of one paper, one a file.

The paper is "Accelerated Proximal Gradient Method for Non-Strongly Convex Time-Varying
Optimization". Numbers of algorithms, equations and appendices in this folder are its own.
"""
